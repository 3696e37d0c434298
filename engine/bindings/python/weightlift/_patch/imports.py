"""Changes other packages' modules, whether they have been imported or are yet to be."""

import sys
from collections.abc import Callable, Container, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeAlias

Undo: TypeAlias = Callable[[], None]


def replace(old: object, new: object, package: str = "") -> Undo:
    """In every module but ours, or in those of `package`, since `from ... import` has copied the name
    there. Undoing it also reaches the modules that copied `new` meanwhile."""
    _rebind(old, new, package)
    return lambda: _rebind(new, old, package)


def _rebind(old: object, new: object, package: str) -> None:
    for module_name, module in sys.modules.copy().items():
        owner = module_name.partition(".")[0]
        if package in ("", owner) and owner != "weightlift" and issubclass(type(module), ModuleType):
            # A plain look at an attribute would make a lazy module load.
            names = object.__getattribute__(module, "__dict__")
            names.update({name: new for name, value in names.copy().items() if value is old})


class ImportWatcher:
    """On `sys.meta_path`, it calls `on_import` with each module in `names` as soon as that has been run."""

    def __init__(self, names: Container[str], on_import: Callable[[str, ModuleType], None]) -> None:
        self._names, self._on_import = names, on_import

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._names:
            return None
        finders: list[Any] = list(sys.meta_path)
        # Another package's watcher may ask every finder in turn, so this one asks only those after it.
        for finder in finders[finders.index(self) + 1 :] if self in finders else ():
            spec: ModuleSpec | None = (
                finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            )
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _WatchedLoader(spec, self._on_import)  # type: ignore[assignment]
                return spec
        return None


class _WatchedLoader:
    def __init__(self, spec: ModuleSpec, on_import: Callable[[str, ModuleType], None]) -> None:
        self._loader: Any = spec.loader
        self._spec, self._on_import = spec, on_import

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._on_import(self._spec.name, module)
