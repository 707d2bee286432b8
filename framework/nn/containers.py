"""Modules that hold other modules."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from glassgrad.module import Module


class ModuleList(Module):
    """Modules in a row, named by their positions."""

    def __init__(self, modules: Iterable[Module] = ()) -> None:
        self.length = 0
        self.extend(modules)

    def append(self, module: Module) -> None:
        """Add a module at the end."""
        setattr(self, str(self.length), module)
        self.length += 1

    def extend(self, modules: Iterable[Module]) -> None:
        """Add several."""
        for module in modules:
            self.append(module)

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, str(place)) for place in range(self.length))

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]

    def __setitem__(self, index: int, module: Module) -> None:
        setattr(self, str(range(self.length)[index]), module)


class ModuleDict(Module):
    """Modules by name. Each is also an attribute."""

    def __init__(self, modules: Mapping[str, Module] | None = None) -> None:
        for name, module in (modules or {}).items():
            self[name] = module

    def items(self) -> list[tuple[str, Module]]:
        """Names and modules, in the order they were added."""
        return [(name, value) for name, value in vars(self).items() if isinstance(value, Module)]

    def __len__(self) -> int:
        return len(self.items())

    def __iter__(self) -> Iterator[str]:
        return iter(dict(self.items()))

    def __getitem__(self, name: str) -> Any:
        return dict(self.items())[name]

    def __setitem__(self, name: str, module: Module) -> None:
        if hasattr(self, name) and name not in self:
            raise KeyError(f"{name!r} is already an attribute of every module")
        setattr(self, name, module)


class Sequential(ModuleList):
    """Modules applied one after another."""

    def __init__(self, *modules: Module) -> None:
        super().__init__(modules)

    def __getitem__(self, index: Any) -> Any:
        chosen = super().__getitem__(index)
        return Sequential(*chosen) if isinstance(index, slice) else chosen

    def forward(self, x: Any) -> Any:
        for module in self:
            x = module(x)
        return x
