"""Finds the variables, attributes and items that a code object accesses, such as `self.config["scale"]`."""

import dis
import functools
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple


class Item(NamedTuple):
    """A subscript with a constant key."""

    key: object


# A string is an attribute name.
Path = tuple[str | Item, ...]


class Access(NamedTuple):
    line: int
    scope: str  # "local" (free variables too), "global", "import", or "unknown" for the result of an expression
    root: str
    path: Path
    is_update: bool  # the value is stored to, or read only to compute its next value, as in `self.count += 1`


class _Token(NamedTuple):
    """An instruction, in a form that does not depend on the Python version."""

    kind: str
    value: Any
    line: int


_KINDS = {
    "LOAD_DEREF": "local",
    "LOAD_GLOBAL": "global",
    "LOAD_NAME": "global",
    "LOAD_ATTR": "attribute",
    "LOAD_METHOD": "attribute",
    "LOAD_SUPER_ATTR": "attribute",
    "IMPORT_FROM": "attribute",
    "IMPORT_NAME": "import",
    "LOAD_CONST": "constant",
    "LOAD_SMALL_INT": "constant",
    "BINARY_SUBSCR": "item",
    "STORE_DEREF": "store local",
    "STORE_GLOBAL": "store global",
    "STORE_ATTR": "store attribute",
    "STORE_SUBSCR": "store item",
}
_SKIPPED = {
    "EXTENDED_ARG",
    "NOP",
    "RESUME",
    "PUSH_NULL",
    "COPY",
    "DUP_TOP",
    "DUP_TOP_TWO",
    "COPY_FREE_VARS",
    "MAKE_CELL",
}
_REFLECTION = {"getattr", "hasattr", "vars"}


def _classify(instruction: dis.Instruction, cell_names: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    opname, value = instruction.opname, instruction.argval
    if opname.startswith(("LOAD_FAST", "STORE_FAST")) and opname != "LOAD_FAST_AND_CLEAR":
        # From Python 3.13 on, one instruction may access two variables, and LOAD_FAST loads a closure's cells.
        verbs = [word for word in opname.split("_") if word in ("LOAD", "STORE")]
        for verb, name in zip(verbs, value if isinstance(value, tuple) else [value], strict=True):
            yield "store local" if verb == "STORE" else "other" if name in cell_names else "local", name
    elif opname == "BINARY_OP" and instruction.argrepr == "[]":
        yield "item", None
    elif opname.startswith("INPLACE_") or (opname == "BINARY_OP" and instruction.argrepr.endswith("=")):
        yield "in place", None
    elif "JUMP" in opname:
        yield "jump", None
    elif opname not in _SKIPPED:
        yield _KINDS.get(opname, "other"), value


def _tokenize(code: CodeType) -> Iterator[_Token]:
    line, line_starts = code.co_firstlineno, dict(dis.findlinestarts(code))
    for instruction in dis.get_instructions(code):
        line = line_starts.get(instruction.offset) or line
        if instruction.is_jump_target:
            yield _Token("label", None, line)
        for kind, value in _classify(instruction, code.co_cellvars + code.co_freevars):
            yield _Token(kind, value, line)


def _parse_path(tokens: list[_Token], start: int) -> tuple[Path, int, bool]:
    """Returns the path that begins at `start`, the index after it, and whether it ends in a store."""
    path: list[str | Item] = []
    index = start
    while index < len(tokens):
        token = tokens[index]
        if token.kind in ("attribute", "store attribute"):
            path.append(token.value)
            index += 1
        elif token.kind == "constant" and tokens[index + 1].kind in ("item", "store item"):
            path.append(Item(token.value))
            index += 2
        else:
            break
        if tokens[index - 1].kind.startswith("store"):
            return tuple(path), index, True
    return tuple(path), index, False


def _is_update_target(tokens: list[_Token], start: int, end: int, path: Path) -> bool:
    """Whether `tokens[start:end]` is the `x` of `x += y` or of `x = x + y`."""
    root = tokens[start]
    if any(token.line == root.line and token.kind != "label" for token in tokens[max(start - 2, 0) : start]):
        return False
    store = ("store attribute", path[-1]) if path else (f"store {root.kind}", root.value)
    for token in itertools.takewhile(lambda token: token.line == root.line, tokens[end:]):
        if token.kind in ("in place", "jump") or token.kind.startswith("store"):
            return token.kind == "in place" or (token.kind, token.value) == store
    return False


@functools.lru_cache(maxsize=4096)
def find_accesses(code: CodeType) -> tuple[Access, ...]:
    """An access with an empty path uses the variable as a whole. A path that ends in `__dict__` reads any attribute."""
    tokens = [*_tokenize(code), _Token("other", None, 0)]
    stored_names = {token.value for token in tokens if token.kind in ("store local", "store global")}
    accesses = []
    start = 0
    while start < len(tokens):
        kind, value, line = tokens[start]
        end = start + 1
        if kind in ("local", "global"):
            path, end, is_store = _parse_path(tokens, end)
            is_update = is_store or _is_update_target(tokens, start, end, path)
            previous = tokens[start - 1]
            if previous.kind == "global" and previous.value in _REFLECTION:
                name = tokens[end].value if tokens[end].kind == "constant" else None
                path = (*path, name if isinstance(name, str) else "__dict__")
            accesses.append(Access(line, kind, value, path, is_update))
            if value in stored_names and path:  # the variable may refer to any object
                accesses.append(Access(line, "unknown", "", path, is_update))
        elif kind == "attribute" or (kind == "constant" and isinstance(value, str) and value.isidentifier()):
            accesses.append(Access(line, "unknown", "", (value,), False))  # a string may be passed on to getattr
        elif kind == "import":
            accesses += [Access(line, kind, name, (), False) for name in {value, value.partition(".")[0]}]
        elif kind == "store global" or (kind == "store local" and value in code.co_freevars):
            accesses.append(Access(line, kind.removeprefix("store "), value, (), True))
        start = end
    return tuple(accesses)
