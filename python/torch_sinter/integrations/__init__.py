"""Makes libraries that choose their own device choose Sinter, whether they are imported before it or after."""

import importlib.abc
import importlib.machinery
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from sinter_run.wrapping import PatchError, optional_patch
from torch_sinter.integrations import hugging_face, keras, lightning, saving
from torch_sinter.integrations.adapter import Adapter


def _has_submodule(package: ModuleType, name: str) -> bool:
    """Imports nothing."""
    search_path: Iterable[str] = package.__path__
    for part in name.split(".")[1:]:
        spec = importlib.machinery.PathFinder.find_spec(part, list(search_path))
        if spec is None:
            return False
        search_path = spec.submodule_search_locations or []
    return True


class _Finder(importlib.abc.MetaPathFinder):
    """Lets the other finders find a module, and applies its adapters once it has been executed."""

    def __init__(self, adapters: list[Adapter]) -> None:
        self._by_package: dict[str, list[Adapter]] = {}
        self._by_module: dict[str, list[Adapter]] = {}
        for adapter in adapters:
            self._by_package.setdefault(adapter.module_names[0].partition(".")[0], []).append(adapter)

    def find_spec(self, name: str, *args: Any, **kwargs: Any) -> importlib.machinery.ModuleSpec | None:
        if name not in self._by_package and name not in self._by_module:
            return None
        finders = [x for x in sys.meta_path if x is not self and hasattr(x, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, *args, **kwargs) for finder in finders)), None)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, self)  # type: ignore[assignment]
        return spec

    def locate_modules(self, package: ModuleType) -> None:
        """An adapter whose module has moved would never run, so the modules are looked up with their package."""
        for adapter in self._by_package.pop(package.__name__, []) if "__path__" in vars(package) else []:
            with optional_patch(adapter.description):
                name = next((name for name in adapter.module_names if _has_submodule(package, name)), None)
                if name is not None:
                    self._by_module.setdefault(name, []).append(adapter)
                elif adapter.is_required:
                    raise PatchError(f"there is no module {adapter.module_names[0]}")

    def adapt_module(self, module: ModuleType) -> None:
        for adapter in self._by_module.get(module.__name__, []):
            with optional_patch(adapter.description):
                adapter.apply(module)

    def adapt_imported_modules(self) -> None:
        for package in filter(None, list(map(sys.modules.get, self._by_package))):
            self.locate_modules(package)
        for module in filter(None, list(map(sys.modules.get, self._by_module))):
            self.adapt_module(module)


class _Loader:
    """Wraps a loader of any type until the module is executed."""

    def __init__(self, loader: Any, finder: _Finder) -> None:
        self._loader, self._finder = loader, finder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._finder.locate_modules(module)
        self._loader.exec_module(module)
        self._finder.adapt_module(module)


def install_adapters(adapters: list[Adapter]) -> None:
    finder = _Finder(adapters)
    sys.meta_path.insert(0, finder)
    finder.adapt_imported_modules()


def apply() -> None:
    install_adapters([*hugging_face.ADAPTERS, *keras.ADAPTERS, *lightning.ADAPTERS, *saving.ADAPTERS])
