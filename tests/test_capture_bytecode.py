"""The accesses that capture finds in a function's bytecode, which differs between Python versions."""

import pytest

from torch_sinter._capture.bytecode import Item, find_accesses

# A function's body, a variable, and its paths. A path that the function only updates is marked with True.
CASES = [
    ("return x * a.b.c", "a", {(("b", "c"), False)}),
    ("return a.b(x, a)", "a", {(("b",), False), ((), False)}),
    ("return a['b'][0].c", "a", {((Item("b"), Item(0), "c"), False)}),
    ("return a[x]", "a", {((), False)}),
    ("return g.b(x)", "g", {(("b",), False)}),
    ("return getattr(a, 'b', 1)", "a", {(("b",), False)}),
    ("return getattr(a, x)", "a", {(("__dict__",), False)}),
    ("return (x if x else a).b + x * x * x * x * x", "x", {((), False)}),
    ("a.b += 1", "a", {(("b",), True)}),
    ("a.b = a.b + 1", "a", {(("b",), True)}),
    ("a[0] += 1", "a", {((Item(0),), True)}),
    ("x *= a.b", "a", {(("b",), False)}),
    ("x.c = a.b", "a", {(("b",), False)}),
    ("x = a.b <= 1", "a", {(("b",), False)}),
    ("if a.b: x += 1", "a", {(("b",), False)}),
    ("if x:\n   x()\n  a.b += 1", "a", {(("b",), True)}),
    ("global g\n  g += 1", "g", {((), True)}),
    ("nonlocal free\n  free += 1", "free", {((), True)}),
    ("nonlocal free\n  free += 1\n  return free % 2", "free", {((), True), ((), False)}),
]


@pytest.mark.parametrize(("body", "variable", "expected"), CASES, ids=[case[0] for case in CASES])
def test_find_accesses(body, variable, expected):
    namespace = {}
    exec(f"def outer(free):\n def step(a, x):\n  {body}\n return step", namespace)
    accesses = find_accesses(namespace["outer"](0).__code__)
    assert {(access.path, access.is_update) for access in accesses if access.root == variable} == expected
