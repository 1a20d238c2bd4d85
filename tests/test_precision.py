"""Training in mixed precision and in 16 bits, and that it converges as on the CPU."""

import copy
import statistics

import pytest
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn

from support import DEVICE, assert_close, no_fallback

HALVES = [torch.bfloat16, torch.float16]


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.BatchNorm2d(8), nn.GELU(), nn.GroupNorm(2, 8))
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
        self.lstm, self.gru = nn.LSTM(8, 8, batch_first=True), nn.GRU(8, 8, batch_first=True)
        self.head = nn.Linear(8, 4)

    def forward(self, x):
        x = F.max_pool2d(F.interpolate(self.stem(x), 6, mode="bilinear"), 2).flatten(2).mT
        return self.head(self.gru(self.lstm(self.encoder(x))[0])[0].mean(1))


def gradients(model, x, labels, device, dtype=torch.float32, autocast=None):
    model = copy.deepcopy(model).to(device, dtype)
    with torch.autocast(device, autocast, enabled=autocast is not None):
        logits = model(x.to(device, dtype))
        loss = F.cross_entropy(logits, labels.to(device))
    (loss * 64).backward()
    assert logits.dtype == (autocast or dtype)
    assert {weight.grad.dtype for weight in model.parameters()} == {dtype}
    return torch.cat([weight.grad.flatten() for weight in model.parameters()]).float().cpu()


@pytest.mark.parametrize("how", ["dtype", "autocast"])
@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_gradients_are_near_those_in_float32(dtype, how):
    problem = Everything(), torch.randn(16, 1, 4, 4), torch.randint(4, (16,))
    exact = gradients(*problem, "cpu")
    with no_fallback():
        ours = gradients(*problem, DEVICE, **{how: dtype})
    assert (ours - exact).norm() < 10 * torch.finfo(dtype).eps * exact.norm()


@pytest.mark.parametrize("fused", [False, True])
def test_the_scaler_backs_off_and_skips_as_on_the_cpu(fused):
    def train(device):
        torch.manual_seed(0)
        model, x = nn.Linear(4, 4).to(device), torch.randn(8, 4).to(device)
        optimizer = torch.optim.Adam(model.parameters(), fused=fused)
        scaler, scales = torch.amp.GradScaler(device, init_scale=2.0**20, growth_interval=2), []
        for _ in range(12):
            optimizer.zero_grad()
            with torch.autocast(device, torch.float16):
                loss = model(x).float().square().mean()
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            scaler.step(optimizer)
            scaler.update()
            scales.append(scaler.get_scale())
        return scales, model.weight

    with no_fallback():
        scales, weight = train(DEVICE)
    assert min(scales) < 2**19
    assert_close((scales, weight), train("cpu"), rtol=0, atol=1e-4)


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(8, 48, batch_first=True), nn.Linear(48, 10)

    def forward(self, x):
        return self.head(self.lstm(x[:, 0])[0][:, -1])


def small_cnn():
    blocks = [
        (nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU(), nn.MaxPool2d(2)) for a, b in ((1, 8), (8, 16))
    ]
    return nn.Sequential(*blocks[0], *blocks[1], nn.Flatten(), nn.Dropout(0.1), nn.Linear(64, 10))


def accuracy_on_digits(make, device, dtype, seed):
    digits = load_digits()
    images, labels = (
        torch.tensor(digits.images / 16).float()[:, None].to(device),
        torch.tensor(digits.target).to(device),
    )
    torch.manual_seed(seed)
    model, order = make().to(device), torch.Generator().manual_seed(seed)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=200)
    for _ in range(200):
        batch = torch.randint(1400, (64,), generator=order).to(device)
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=dtype == torch.bfloat16):
            F.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimizer.step()
        schedule.step()
    return (model.eval()(images[1400:]).argmax(1) == labels[1400:]).float().mean().item()


@pytest.mark.parametrize("make", [small_cnn, Reader])
def test_training_on_digits_converges_as_on_the_cpu(make):
    theirs = [accuracy_on_digits(make, "cpu", torch.float32, seed) for seed in range(4)]
    assert min(theirs) > 0.85
    for dtype in (torch.float32, torch.bfloat16):
        with no_fallback():
            ours = [accuracy_on_digits(make, DEVICE, dtype, seed) for seed in range(4)]
        print(make.__name__, dtype, ours, theirs)
        assert abs(statistics.mean(ours) - statistics.mean(theirs)) <= max(theirs) - min(theirs)
