"""Extends autocast to code that lists the devices it supports: custom ops' rules, and higher-order ops."""

from collections.abc import Callable
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._library.custom_ops import OPDEFS, CustomOpDef, _cast

from sinter_run.wrapping import around

# By op name. Each library holds the one rule that was derived from the op's rule for CUDA.
_derived_rules: dict[str, torch.library.Library] = {}


def _get_op_name(op: Any) -> str:
    return op if isinstance(op, str) else op._qualname if isinstance(op, CustomOpDef) else op.name()


def _derive_rule(op_name: str, dtype: torch.dtype) -> None:
    """Makes the op cast its floating-point inputs to `dtype` under the device's autocast, unless it has a rule."""
    if torch._C._dispatch_has_kernel_for_dispatch_key(op_name, DispatchKey.AutocastPrivateUse1):
        return
    op = torch._library.utils.lookup_op(op_name)

    def call_with_casts(*args: Any, **kwargs: Any) -> Any:
        with torch._C._ExcludeDispatchKeyGuard(DispatchKeySet(DispatchKey.AutocastPrivateUse1)):
            return op(*_cast(args, "sinter", dtype), **kwargs)

    library = _derived_rules[op_name] = torch.library.Library(op.namespace, "IMPL")
    library.impl(op, call_with_casts, "AutocastPrivateUse1")


def _register_autocast(
    original: Callable[..., Any], op: Any, device_type: str, cast_inputs: torch.dtype, **kwargs: Any
) -> Any:
    if device_type == "sinter" and (library := _derived_rules.pop(_get_op_name(op), None)):
        library._destroy()
    result = original(op, device_type, cast_inputs, **kwargs)
    if device_type == "cuda":
        _derive_rule(_get_op_name(op), cast_inputs)
    return result


def apply() -> None:
    for owner in (CustomOpDef, torch.library):
        around(owner, "register_autocast")(_register_autocast)
    for op in list(OPDEFS.values()):
        # Older releases have one attribute for each device type.
        dtype = getattr(op, "_autocast_dtype", {}).get("cuda") or getattr(op, "_autocast_cuda_dtype", None)
        if dtype is not None:
            _derive_rule(op._qualname, dtype)

    torch._ops._HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS.append(DispatchKey.AutocastPrivateUse1)
    for higher_order_op in torch._ops._higher_order_ops.values():
        if not higher_order_op.non_fallthrough_keys.has(DispatchKey.AutocastCUDA):
            higher_order_op.fallthrough(DispatchKey.AutocastPrivateUse1)
