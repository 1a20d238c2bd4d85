"""torch.compile leaves work on the device alone. The tape fuses it anyway, and tracing would only add to its time."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from sinter_run.wrapping import around, optional_patch


def _has_sinter_tensor(values: Any) -> bool:
    return any(isinstance(x, torch.Tensor) and x.device.type == "sinter" for x in values)


def _dispatch_by_device(plain: Callable[..., Any], compiled: Callable[..., Any]) -> Callable[..., Any]:
    owner = getattr(plain, "__self__", plain)

    @functools.wraps(compiled)
    def call(*args: Any, **kwargs: Any) -> Any:
        uses_sinter = (
            _has_sinter_tensor(args or kwargs.values())
            or (isinstance(owner, nn.Module) and _has_sinter_tensor(itertools.islice(owner.parameters(), 1)))
            or _has_sinter_tensor(tree_leaves((args, kwargs)))
        )
        return (plain if uses_sinter else compiled)(*args, **kwargs)

    return call


def _compile_for_other_devices(original: Callable[..., Any], model: Any = None, **options: Any) -> Any:
    if model is None:
        return functools.partial(_compile_for_other_devices, original, **options)
    compiled = original(model, **options)
    if compiled is model or isinstance(model, type) or options.get("backend") not in (None, "inductor"):
        return compiled
    if not isinstance(compiled, nn.Module):
        return _dispatch_by_device(model, compiled)
    compiled.forward = _dispatch_by_device(model, compiled.forward)
    return compiled


def _compile_graph_for_other_devices(
    original: Callable[..., Any], backend: Any, graph: torch.fx.GraphModule, *args: Any, **kwargs: Any
) -> Any:
    """For a function that reaches the device by another way than its arguments."""
    values = tree_leaves([node.meta.get("example_value") for node in graph.graph.nodes])
    return graph.forward if _has_sinter_tensor(values) else original(backend, graph, *args, **kwargs)


def apply() -> None:
    around(torch, "compile")(_compile_for_other_devices)
    with optional_patch("the patch that keeps the device's graphs from Inductor"):
        around(torch._TorchCompileInductorWrapper, "__call__")(_compile_graph_for_other_devices)
