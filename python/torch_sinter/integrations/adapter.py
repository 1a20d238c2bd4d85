"""The patches for one module of a library."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Adapter(NamedTuple):
    purpose: str  # what does not work without it
    module_names: list[str]  # the first that exists is patched, since modules move between releases
    apply: Callable[[Any], None]  # gets the module. It runs as one atomic optional_patch.
    is_required: bool = True  # False if a release without the module needs no adapter

    @property
    def description(self) -> str:
        return f"the adapter of {self.module_names[0].partition('.')[0]} for {self.purpose}"
