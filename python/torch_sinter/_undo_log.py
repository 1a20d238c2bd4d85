"""Records how a piece of code changes Python containers and CPU scalar tensors, so that the changes can be undone."""

from typing import Any

from torch import Tensor

_MISSING = object()


def _get_contents(container: Any) -> dict[Any, Any]:
    """Returns a shallow copy. A list is one entry, since its items have no stable keys."""
    if isinstance(container, Tensor):
        return {None: container.item()}
    return dict(container) if isinstance(container, dict) else {None: tuple(container)}


def _is_same(container: Any, first: Any, second: Any) -> bool:
    if isinstance(container, list):
        return list(map(id, first)) == list(map(id, second))
    return first == second if isinstance(container, Tensor) else first is second


class UndoLog:
    """Covers the dicts, lists and one-element CPU tensors that are reachable from `root` through dicts and lists."""

    def __init__(self, root: dict[str, Any]) -> None:
        self._before: dict[int, tuple[Any, dict[Any, Any]]] = {}
        self._changes: list[tuple[Any, Any, Any, Any]] = []  # container, key, old value, new value
        self._visit(root)

    def _visit(self, value: Any) -> None:
        if id(value) in self._before:
            return
        if isinstance(value, (dict, list)):
            self._before[id(value)] = value, _get_contents(value)
            for item in value.values() if isinstance(value, dict) else value:
                self._visit(item)
        elif type(value) is Tensor and value.is_cpu and value.numel() == 1:
            self._before[id(value)] = value, _get_contents(value)

    def finish(self) -> None:
        """Ends the recording. Later changes, such as a scheduler's, are not undone."""
        for container, before in self._before.values():
            after = _get_contents(container)
            for key in before.keys() | after.keys():
                old, new = before.get(key, _MISSING), after.get(key, _MISSING)
                if not _is_same(container, old, new):
                    self._changes.append((container, key, old, new))
        self._before = {}

    def undo(self) -> None:
        """Restores each changed entry that has not been changed again since."""
        self.finish()
        for container, key, old, new in self._changes:
            if not _is_same(container, _get_contents(container).get(key, _MISSING), new):
                continue
            if isinstance(container, Tensor):
                container.data.fill_(old)
            elif isinstance(container, list):
                container[:] = old
            elif old is _MISSING:
                del container[key]
            else:
                container[key] = old
