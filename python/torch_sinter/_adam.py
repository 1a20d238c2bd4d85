"""Records a step of Adam or AdamW in one call, where PyTorch's default form makes a dozen over lists of tensors.

The optimizer's state and options stay as they are. Any step that this does not know goes to PyTorch's function.
"""

import functools
import importlib
import operator
from typing import Any

import torch
from torch import Tensor

import torch_sinter._library  # noqa: F401

_module: Any = importlib.import_module("torch.optim.adam")
_their_adam = _module.adam
_default_adam = torch.ops.sinter.default_adam.default._op

_PLAIN = {Tensor, torch.nn.Parameter}
_NUMBERS = ("lr", "beta1", "beta2", "weight_decay", "eps")
_numbers_of = operator.itemgetter(*_NUMBERS)
_UNSUPPORTED = ("has_complex", "differentiable", "fused")
_OPTIONS = {*_NUMBERS, *_UNSUPPORTED, "amsgrad", "maximize", "capturable", "decoupled_weight_decay"}
_OPTIONS |= {"foreach", "grad_scale", "found_inf"}

# The weights, their gradients, three kinds of state, and the counts of steps.
_Lists = tuple[list[Tensor], ...]


def _is_plain(lists: _Lists, options: dict[str, Any]) -> bool:
    return (
        not torch.compiler.is_compiling()
        and options.keys() == _OPTIONS
        and len(lists) == 6
        and len(lists[0]) > 0
        and lists[0][0].device.type == "sinter"
        and _PLAIN.issuperset(map(type, [*lists[0], *lists[1], *lists[5]]))
        and not any(map(options.get, _UNSUPPORTED))
        and options["foreach"] is not False
        and options["grad_scale"] is options["found_inf"] is None
        and Tensor not in map(type, _numbers_of(options)[1:])
    )


def _step_counting_on_cpu(lists: _Lists, options: dict[str, Any]) -> bool:
    if isinstance(options["lr"], Tensor):
        return False
    arguments = (*lists, *_numbers_of(options), options["maximize"], options["decoupled_weight_decay"])
    if _default_adam(*arguments):
        return True
    # Loading with `map_location` puts the counts on the device, where PyTorch's form would read them one by one and
    # round differently from the run that was saved.
    device_counts = [count for count in lists[5] if not count.is_cpu]
    for count in device_counts:
        count.data = count.cpu()
    return bool(device_counts) and _default_adam(*arguments)


def _step_counting_on_device(lists: _Lists, options: dict[str, Any]) -> bool:
    weights, *_, counts = lists
    if not all(x.dtype == torch.float32 and x.device == weights[0].device for x in [*weights, *counts]):
        return False
    torch._foreach_add_(counts, 1)
    fused: Any = torch._fused_adamw_ if options["decoupled_weight_decay"] else torch._fused_adam_
    fused(*lists, **{name: options[name] for name in (*_NUMBERS, "amsgrad", "maximize")})
    torch.autograd.graph.increment_version(weights)
    return True


@functools.wraps(_their_adam)
def _adam(*lists: list[Tensor], **options: Any) -> None:
    step = _step_counting_on_device if options.get("capturable") else _step_counting_on_cpu
    if not (_is_plain(lists, options) and step(lists, options)):
        _their_adam(*lists, **options)


def apply() -> None:
    _module.adam = _adam
