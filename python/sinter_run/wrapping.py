"""Patches other packages. A patch that does not fit the installed version is skipped with one warning."""

import contextlib
import contextvars
import functools
import inspect
import sys
import warnings
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
# The callbacks that undo the innermost atomic patch.
_rollback: contextvars.ContextVar[contextlib.ExitStack | None] = contextvars.ContextVar("rollback", default=None)
_reported_patches: set[str] = set()


class PatchError(Exception):
    """The patched package is not as the patch expects."""


def _get_label(owner: Any) -> str:
    name = getattr(owner, "__qualname__", None)
    return f"{owner.__module__}.{name}" if name else getattr(owner, "__name__", type(owner).__name__)


def _report(description: str, error: Exception) -> None:
    if description in _reported_patches:
        return
    _reported_patches.add(description)
    message = f"sinter: skipped {description}, which does not fit the installed version: {error}"
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    except RuntimeWarning:  # -W error must not break an import either
        print(message, file=sys.stderr)


@contextlib.contextmanager
def optional_patch(description: str, *, is_atomic: bool = True) -> Iterator[None]:
    """Turns an exception in the block into a warning.

    If `is_atomic`, the block's calls of `around` and `replace_attribute` are then undone. Otherwise each call of
    `around` succeeds or fails alone.
    """
    rollback = contextlib.ExitStack()
    token = _rollback.set(rollback if is_atomic else None)
    try:
        yield
    except Exception as error:
        rollback.close()
        _report(description, error)
    finally:
        _rollback.reset(token)


def replace_attribute(owner: Any, name: str, value: object) -> None:
    """Like `setattr`, but raises if there is no such attribute, since nothing would read the new one."""
    if not hasattr(owner, name):
        raise PatchError(f"{_get_label(owner)} has no attribute {name!r}")
    undo = functools.partial(setattr, owner, name, vars(owner)[name]) if name in vars(owner) else None
    setattr(owner, name, value)
    if (rollback := _rollback.get()) is not None:
        rollback.callback(undo or functools.partial(delattr, owner, name))


def _find_used_names(value: Any) -> Iterator[str]:
    if isinstance(value, CodeType):
        yield from (*value.co_names, *value.co_varnames)
        parts = list(value.co_consts)
    elif isinstance(value, FunctionType):
        parts = [getattr(value, "__wrapped__", value.__code__)]
    elif isinstance(value, property | staticmethod | classmethod | functools.cached_property):
        parts = [getattr(value, name, None) for name in ("fget", "__func__", "func")]
    elif isinstance(value, type):
        parts = [x for cls in value.__mro__ for x in vars(cls).values() if not isinstance(x, type | ModuleType)]
    elif isinstance(value, ModuleType):
        definitions = [x for x in vars(value).values() if issubclass(type(x), FunctionType | type)]
        parts = [x for x in definitions if x.__module__ == value.__name__]
    else:
        parts = []
    for part in parts:
        yield from _find_used_names(part)


def require_names(owner: Any, *names: str) -> None:
    """Raises unless the code of a function, class or module uses each name, as an attribute or a variable.

    This covers what `hasattr` cannot: attributes of instances, and a patched function that is no longer called.
    """
    if missing := set(names).difference(_find_used_names(owner)):
        raise PatchError(f"{_get_label(owner)} does not use {', '.join(sorted(missing))}")


def _check_signature(original: Callable[..., Any], wrapper: Callable[..., Any]) -> None:
    try:
        signature = inspect.signature(original)
    except ValueError:  # a native function
        return
    parameters, wrapper_signature = signature.parameters, inspect.signature(wrapper)
    positional = [name for name, x in parameters.items() if x.kind in _POSITIONAL]
    kinds = {x.kind for x in parameters.values()}

    def fits(index: int, parameter: inspect.Parameter) -> bool:
        if parameter.name in positional and parameter.kind in _POSITIONAL:
            return positional.index(parameter.name) == index
        if parameter.name in parameters or parameter.kind in _VARIADIC:
            return True
        if parameter.kind in _POSITIONAL and parameter.default is parameter.empty:  # its name is the wrapper's choice
            return index < len(positional) or inspect.Parameter.VAR_POSITIONAL in kinds
        return inspect.Parameter.VAR_KEYWORD in kinds

    required = [name for name, x in parameters.items() if x.default is x.empty and x.kind not in _VARIADIC]
    error = PatchError(f"the parameters of {_get_label(original)} are now ({', '.join(parameters)})")
    try:
        keywords = {name: None for name in required if name not in positional}
        wrapper_signature.bind_partial(original, *[name for name in required if name in positional], **keywords)
    except TypeError:
        raise error from None
    if not all(fits(*pair) for pair in enumerate(list(wrapper_signature.parameters.values())[1:])):
        raise error


def around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replaces `owner.name` by the decorated function, which gets the original as its first argument.

    If the attribute is missing or its signature does not fit, the patch is skipped, or the enclosing atomic patch is.
    A call with arguments that only the original accepts goes to the original.
    """
    description = f"the patch of {_get_label(owner)}.{name}"

    def install(wrapper: Callable[..., Any]) -> None:
        original = getattr(owner, name)
        _check_signature(original, wrapper)

        @functools.wraps(original, updated=())
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return wrapper(original, *args, **kwargs)
            except TypeError as error:
                if error.__traceback__ is None or error.__traceback__.tb_next is not None:  # the wrapper was entered
                    raise
                binding_error = PatchError(str(error))
            result = original(*args, **kwargs)
            _report(description, binding_error)
            return result

        replace_attribute(owner, name, call)

    def decorate(wrapper: Callable[..., Any]) -> None:
        with optional_patch(description) if _rollback.get() is None else contextlib.nullcontext():
            install(wrapper)

    return decorate
