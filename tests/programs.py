"""Seeded random programs of views, writes, sums, frees and reads. They are Python source, so a failure shows its own
reproduction."""

import hashlib
import math
import random

import torch

SIZES = [1, 2, 3, 3, 4, 4, 5, 7, 8, 8, 9, 16, 17, 24, 33, 70]
MOST_ELEMENTS = 20_000
# With operands this small, sums of whole numbers are exact in float32, whatever their order.
LARGEST = 100
DTYPES = ["float32"] * 8 + ["bfloat16", "float16", "float64", "int32", "int64"]


class Machine:
    """Runs a program's lines on one device, and keeps what they read."""

    def __init__(self, device, whole):
        self.device, self.whole, self.reads = device, whole, []
        self.names = {"torch": torch, "F": torch.nn.functional}
        self.names.update(data=self.data, order=self.order, read=self.read, wait=self.wait)

    def data(self, seed, shape, dtype):
        numbers = torch.randn(shape, generator=torch.Generator().manual_seed(seed)) * 3
        return (numbers.round() if self.whole else numbers).to(dtype).to(self.device)

    def order(self, seed, size, count):
        return torch.randperm(size, generator=torch.Generator().manual_seed(seed))[:count].to(self.device)

    def read(self, tensor):
        self.reads.append(tensor.to("cpu", copy=True))

    def wait(self):
        if self.device != "cpu":
            torch.sinter.synchronize()

    def run(self, lines, stepwise=False):
        for line in lines:
            exec(line, self.names)
            if stepwise:
                self.wait()
        return self.reads


def digest(reads):
    """A hash of every bit that a program read."""
    flat = [tensor.flatten().clone(memory_format=torch.contiguous_format) for tensor in reads if tensor.numel()]
    bits = b"".join(bytes(tensor.view(torch.uint8).tolist()) for tensor in flat)
    return hashlib.sha256(bits).hexdigest()


def _addresses(tensor):
    """The addresses of a view's elements, counted in pairs of bytes."""
    offsets = torch.tensor(tensor.storage_offset())
    for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
        offsets = offsets[..., None] + torch.arange(size) * stride
    width = tensor.element_size() // 2
    return (offsets[..., None] * width + torch.arange(width) + tensor.untyped_storage().data_ptr() // 2).flatten()


class _Writer:
    """Writes a program line by line, running it on the CPU to learn each tensor's shape and layout."""

    def __init__(self, seed, whole):
        self.random, self.whole = random.Random(seed), whole
        self.machine = Machine("cpu", whole)
        self.lines, self.live = [], []

    def __getitem__(self, name):
        return self.machine.names[name]

    def emit(self, line):
        self.machine.run([line])
        self.lines.append(line)

    def bound(self, name):
        if self[name].numel() and self[name].abs().max() > LARGEST:
            self.emit(f"{name}.clamp_(-9, 9)")

    def define(self, expression):
        name = f"t{len(self.lines)}"
        self.emit(f"{name} = {expression}")
        if self[name].numel() > MOST_ELEMENTS or self[name].dim() > 5:
            self.emit(f"{name} = {name}.flatten()[:60].clone()")
        self.bound(name)
        self.live.append(name)
        return name

    def fresh(self, shape, dtype=None):
        dtype = dtype or f"torch.{self.random.choice(DTYPES)}"
        return self.define(f"data({len(self.lines)}, {tuple(shape)}, {dtype})")

    def pick(self, suits=lambda tensor: True):
        """A live tensor, most often a recent one, so that chains form."""
        names = [name for name in self.live if self[name].numel() and suits(self[name])]
        if not names:
            return self.fresh(self.random.choices(SIZES, k=2), torch.float32)
        return self.random.choice(names[-2:] if self.random.random() < 0.6 else names)

    def with_dim(self):
        name = self.pick(lambda tensor: tensor.dim() > 0)
        dim = self.random.randrange(self[name].dim())
        return name, dim, self[name].size(dim)

    def operand(self, shape, dtype):
        """A tensor of this dtype that broadcasts to `shape`: a part of a live one if possible."""
        for name in self.random.sample(self.live, len(self.live)):
            tensor = self[name]
            if tensor.dtype != dtype or tensor.dim() > len(shape) or not tensor.numel():
                continue
            pairs = list(zip(tensor.shape, shape[len(shape) - tensor.dim() :], strict=True))
            if all(has == 1 or has >= needs for has, needs in pairs):
                starts = [self.random.randint(0, max(has - needs, 0)) for has, needs in pairs]
                parts = [f"{start}:{start + needs}" for start, (_, needs) in zip(starts, pairs, strict=True)]
                return self.define(f"{name}[{', '.join(parts) or '...'}]")
        return self.fresh([size if self.random.random() < 0.8 else 1 for size in shape], dtype)

    # ---- Views

    def new_data(self):
        self.fresh(self.random.choices(SIZES, k=self.random.choice([1, 2, 2, 2, 3, 3, 4])))

    def slice(self):
        name, dim, size = self.with_dim()
        start = self.random.randrange(size)
        part = f"{start // 2}:{self.random.randint(start, size + 2)}:{self.random.choice([1, 1, 2, 3])}"
        self.define(f"{name}[{':, ' * dim}{part if self.random.random() < 0.8 else start}]")

    def permute(self):
        name = self.pick(lambda tensor: tensor.dim() > 1)
        self.define(f"{name}.permute({self.random.sample(range(self[name].dim()), self[name].dim())})")

    def expand(self):
        name, dim, _ = self.with_dim()
        shape = [*self[name].shape[:dim], self.random.choice([2, 3, 8]), *self[name].shape[dim:]]
        self.define(f"{name}.unsqueeze({dim}).expand({shape})")

    def reshape(self):
        name = self.pick()
        left, shape = self[name].numel(), []
        for _ in range(self.random.randrange(3)):
            shape.append(self.random.choice([size for size in range(1, left + 1) if left % size == 0]))
            left //= shape[-1]
        self.define(f"{name}.reshape({[*shape, left]})")

    def restride(self):
        name = self.pick(lambda tensor: tensor.dtype != torch.bfloat16)
        room = self[name].untyped_storage().nbytes() // self[name].element_size()
        shape = self.random.choices(SIZES[:10], k=2)
        strides = [self.random.randrange(12), self.random.randrange(4)]
        span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        if span <= room:
            self.define(f"{name}.as_strided({shape}, {strides}, {self.random.randint(0, room - span)})")

    def unfold(self):
        name, dim, size = self.with_dim()
        self.define(f"{name}.unfold({dim}, {self.random.randint(1, min(size, 4))}, {self.random.randint(1, 4)})")

    def diagonal(self):
        name = self.pick(lambda tensor: tensor.dim() > 1)
        first, second = self.random.sample(range(self[name].dim()), 2)
        self.define(f"{name}.diagonal({self.random.randint(-1, 1)}, {first}, {second})")

    def reinterpret(self):
        name = self.pick(lambda tensor: tensor.dtype == torch.float32)
        tensor, choice = self[name], self.random.randrange(3)
        if choice == 0 and tensor.dim() > 0 and tensor.stride(-1) == 1:
            self.define(f"{name}.view(torch.bfloat16)[..., 1::2]")  # the upper halves, which are numbers too
        elif choice == 1 and self.writable(tensor):
            self.emit(f"{name}.view(torch.int32).bitwise_xor_(-2**31)")
        else:
            self.define(f"({name}.view(torch.int32) >> 20) & 63")

    # ---- Exact ops

    def pointwise(self):
        a = self.pick()
        forms = ["{a} + {b}", "{a} * {b}", "{a} - {b} * 2", "torch.maximum({a}, {b})", "-{a}", "{a}.abs() + {n}"]
        forms += ["torch.where({a} > {n}, {a}, {b})", "{a}.relu() * {n}", "{a} * {b} + {a}"]
        if not self.whole and self[a].is_floating_point():
            forms += ["{a}.tanh() * 3", "{a} / ({b}.abs() + 0.7)", "({a} * 0.03).exp()", "{a}.abs().sqrt()"]
            forms += ["F.gelu({a})", "{a}.sigmoid() - {b} * 0.3"]
        form = self.random.choice(forms)
        b = self.operand(self[a].shape, self[a].dtype) if "{b}" in form else None
        self.define(form.format(a=a, b=b, n=self.random.randint(-2, 3)))

    def copy(self):
        forms = [".clone()", ".contiguous()", f".to(torch.{self.random.choice(DTYPES)})", ".float()"]
        self.define(self.pick() + self.random.choice(forms))

    def concatenate(self):
        name, dim, _ = self.with_dim()
        shape = list(self[name].shape)
        pieces = [name]
        for _ in range(self.random.randint(1, 2)):
            shape[dim] = min(self.random.choice(SIZES[:11]), MOST_ELEMENTS * self[name].size(dim) // self[name].numel())
            pieces.append(f"{self.operand(shape, self[name].dtype)}.expand({shape})")
        self.define(f"torch.cat([{', '.join(self.random.sample(pieces, len(pieces)))}], {dim})")

    def move(self):
        name, dim, size = self.with_dim()
        amounts = [0, 0] * (self[name].dim() - 1 - dim) + [self.random.randint(1, 3), self.random.randint(-1, 2)]
        index = f"order({len(self.lines)}, {size}, {self.random.randint(1, size)})"
        forms = [f"{name}.flip({dim})", f"{name}.roll(2, {dim})", f"{name}.index_select({dim}, {index})"]
        self.define(self.random.choice([*forms, f"F.pad({name}, {amounts}, value={self.random.choice([0, 0, 2])})"]))

    # ---- Writes

    @staticmethod
    def writable(tensor):
        addresses = _addresses(tensor)
        return addresses.unique().numel() == addresses.numel()

    def source_for(self, target, shape):
        """An operand for a write to `target`. Where the two overlap, PyTorch promises nothing, so it is copied."""
        name = self.operand(shape, self[target].dtype)
        return f"{name}.clone()" if torch.isin(_addresses(self[name]), _addresses(self[target])).any() else name

    def write(self):
        a = self.pick(self.writable)
        forms = ["{a}.add_({b})", "{a}.mul_({b})", "{a}.copy_({b})", "{a}.copy_({b})", "{a}.fill_({n})", "{a}.neg_()"]
        form = self.random.choice([*forms, "{a}.mul_({n})", "{a}.add_({a})", "torch.sub({a}, {b}, out={a})"])
        b = self.source_for(a, self[a].shape) if "{b}" in form else None
        self.emit(form.format(a=a, b=b, n=self.random.randint(-2, 3)))
        self.bound(a)

    def write_indexed(self):
        name = self.pick(lambda tensor: tensor.dim() > 0 and self.writable(tensor))
        shape = list(self[name].shape)
        dim = self.random.randrange(len(shape))
        size, shape[dim] = shape[dim], self.random.randint(1, shape[dim])
        method = self.random.choice(["index_copy_", "index_add_"])
        source = f"{self.source_for(name, shape)}.expand({shape})"
        self.emit(f"{name}.{method}({dim}, order({len(self.lines)}, {size}, {shape[dim]}), {source})")
        self.bound(name)

    # ---- Sums

    def summable(self, rank):
        # PyTorch rounds the partial sums of 16-bit floats in some layouts.
        return self.pick(lambda tensor: tensor.dim() >= rank and not (self.whole and tensor.element_size() == 2))

    def reduce(self):
        a = self.summable(1)
        dims = sorted(self.random.sample(range(self[a].dim()), self.random.randint(1, self[a].dim())))
        forms = ["{a}.sum({dims}, {keep})", "{a}.amax({dims}, {keep})", "{a} - {a}.sum({dims}, True)", "{a}.sum(-1)"]
        forms += ["({a} * {a}).sum({dims}, {keep})", "{a} * {a}.amin(-1, True)", "{a}.cumsum({dim})"]
        forms += ["{a}.argmax({dim}, {keep})"]
        if not self.whole and self[a].is_floating_point():
            forms += ["{a}.softmax({dim})", "F.layer_norm({a}, {a}.shape[-1:])", "{a}.mean({dims}, {keep})"]
        self.define(self.random.choice(forms).format(a=a, dims=dims, dim=dims[-1], keep=self.random.random() < 0.5))

    def multiply(self):
        a = self.pick(lambda tensor: tensor.dim() >= 2 and tensor.dtype in (torch.float32, torch.float64))
        depth, width = self[a].size(-1), self.random.choice(SIZES)
        if depth > 500 or self[a].numel() // depth * width > MOST_ELEMENTS:
            return
        shape = [*(self[a].shape[:-2] if self.random.random() < 0.3 else []), depth, width]
        if math.prod(shape) <= MOST_ELEMENTS:
            b = f"{self.operand(shape, self[a].dtype)}.expand({shape})"
            self.define(self.random.choice([f"{a} @ {b}", f"{a} @ {b}", f"{b}.mT @ {a}.mT"]))

    def wait_long(self):
        """As in training: a cheap value and its source are used again, several products later."""
        source = self.pick(lambda tensor: tensor.dim() == 2 and tensor.dtype == torch.float32 and len(tensor) < 100)
        if self[source].size(1) > 100:
            return
        forms = ["{a}.relu() - 1", "({a} - {a}.amax(1, True)).clamp(-9, 9)", "({a}.abs() + 1).clamp(max=7).flip(0)"]
        cheap = latest = self.define(self.random.choice(forms).format(a=source))
        for _ in range(3):
            weight = f"data({len(self.lines)}, {(self[source].size(1),) * 2}, torch.float32)"
            latest = self.define(f"({latest} @ {weight}).clamp(-9, 9)")
            self.live.pop()
        self.live.pop()
        self.define(self.random.choice([f"{cheap}.mT @ {latest}", f"{cheap} * {latest}"]))
        self.define(f"{source} + {latest}")
        self.emit(f"del {cheap}, {latest}")

    # ---- Lifetimes

    def free(self):
        if len(self.live) > 1:
            self.emit(f"del {self.live.pop(self.random.randrange(len(self.live) - 1))}")

    def read(self):
        self.emit(f"read({self.pick()})")


def write_program(seed, *, whole, sums, steps=30):
    """The lines of a program. With `whole` it computes whole numbers only, so that every result is exact.

    Without `sums` it has no reduction and no matrix product.
    """
    writer = _Writer(seed, whole)
    weights = {
        writer.new_data: 1, writer.slice: 5, writer.permute: 4, writer.expand: 1, writer.reshape: 3,
        writer.restride: 1, writer.unfold: 1, writer.diagonal: 1, writer.reinterpret: 1, writer.pointwise: 10,
        writer.copy: 3, writer.concatenate: 2, writer.move: 2, writer.write: 7, writer.write_indexed: 1,
        writer.reduce: 5 * sums, writer.multiply: 4 * sums, writer.wait_long: 1 * sums, writer.free: 14,
        writer.read: 1,
    }  # fmt: skip
    writer.new_data()
    for step in writer.random.choices(list(weights), list(weights.values()), k=steps):
        step()
    # What is freed before the last reads is a temporary, which the planner may fuse away.
    for _ in range(writer.random.randint(len(writer.live) // 3, len(writer.live))):
        writer.free()
    if writer.random.random() < 0.8:
        writer.emit("wait()")
    return writer.lines + [f"read({name})" for name in writer.live]
