"""The model contract: a module that can be rebuilt from a config, saved, and loaded by name."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from glassgrad import checkpoint, registry
from glassgrad.array_files import iter_arrays, map_arrays
from glassgrad.backend import Backend, use_backend
from glassgrad.errors import UserError
from glassgrad.module import Module, require_fit, require_names
from glassgrad.nn.layers import Linear
from glassgrad.nn.quantized import Quantized


class Model(Module):
    """The base of model plugins. Defining a subclass with a `name` registers it.

    `Config` is a dataclass of JSON values that holds all it takes to build the model.
    """

    name: ClassVar[str]
    Config: ClassVar[type]

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            registry.models.define(cls.name, cls)

    def __init__(self, config: Any) -> None:
        self.config = config

    @classmethod
    def require_name(cls) -> None:
        """Refuse a class whose checkpoints would load as another class, or as none."""
        name = vars(cls).get("name")
        if not name or (name in registry.models.entries().names and registry.models[name] is not cls):
            raise UserError(
                f"{cls.__name__} needs a class attribute `name` of its own, for gg.load to find it by"
            )

    def save(self, folder: str | Path, state: Mapping[str, np.ndarray] | None = None) -> None:
        """Write a checkpoint, replacing one that is there. `state` is whatever resuming needs."""
        self.require_name()
        with checkpoint.replacing(folder) as new:
            checkpoint.write_arrays(
                new / checkpoint.WEIGHTS, {name: x.lend() for name, x in self.named_states()}
            )
            if state is not None:
                checkpoint.write_arrays(new / checkpoint.STATE, state)
            self.save_assets(new)
            checkpoint.write_config(new, self.name, dataclasses.asdict(self.config), self.quantized())

    def load_weights(self, folder: Path, mapped: bool = False) -> None:
        """Take the weights of a checkpoint of this very architecture."""
        states, found = dict(self.named_states()), set()
        read = map_arrays if mapped else iter_arrays  # never two copies of them all
        for name, array in read(folder / checkpoint.WEIGHTS):
            if name in states:
                require_fit(name, states[name], array)
                (states[name].adopt if mapped else states[name].assign)(array)
            found.add(name)
        require_names(states.keys(), found)

    def quantize(self, kind: str) -> Self:
        """Store the weights of linear layers in `int8` or `int4`, in place, for inference.

        Those in `output_layers` stay in 8 bits, as every logit depends on them directly.
        """
        if kind not in ("int8", "int4"):
            raise UserError(f"weights are quantised to int8 or int4, not {kind!r}")
        if self.quantized():
            raise UserError("this model is quantised already")
        outputs = self.output_layers()
        with use_backend(self.backend):
            layers: list[Any] = [x for x in self.modules() if isinstance(x, Linear) or x in outputs]
            for layer in layers:
                bits = 8 if kind == "int8" or layer in outputs else 4
                _replace_weight(layer, Quantized.of(layer.weight, bits, outputs.get(layer)))
        return self.requires_grad_(False).eval()

    def output_layers(self) -> dict[Any, np.ndarray | None]:
        """The layers whose `weight` makes logits, each with how large its inputs tend to be, if known."""
        return {}

    def quantized(self) -> dict[str, int]:
        """The bits of each quantised weight, by name."""
        return {name: module.bits for name, module in self.named_modules() if isinstance(module, Quantized)}

    def save_assets(self, folder: Path) -> None:
        """Write what the model needs beside its weights, such as a tokenizer."""

    def load_assets(self, folder: Path) -> None:
        """Read what `save_assets` wrote."""

    @classmethod
    def from_foreign(cls, source: str) -> Model | None:
        """Load another library's folder or hub name, if this model knows it."""
        return None


def _replace_weight(layer: Any, weight: Quantized) -> None:
    del layer.weight  # a module refuses to lose a parameter by mere assignment
    layer.weight = weight


def load(source: str | Path, backend: str | Backend | None = None, mapped: bool = True) -> Any:
    """A model ready for inference, from a checkpoint, a run folder's best, or a format that a model knows.

    A checkpoint's weights stay in their file if they are `mapped`, so nothing may write into that file.
    """
    with use_backend(backend):
        for name in ("", "best", "last"):
            if checkpoint.is_checkpoint(folder := checkpoint.locate(Path(source).expanduser() / name)):
                return _from_checkpoint(folder, mapped).eval()
        for name in registry.models:
            try:
                plugin = registry.models[name]
            except UserError:  # one broken plugin must not hide the others
                continue
            if (model := plugin.from_foreign(str(source))) is not None:
                return model.eval()
    problem = (
        "holds no checkpoint that an installed model can read" if Path(source).exists() else "does not exist"
    )
    raise UserError(f"{source} {problem}")


def _from_checkpoint(folder: Path, mapped: bool) -> Model:
    saved = checkpoint.read_config(folder)
    plugin = registry.models[saved.get("model", "")]
    try:
        config = plugin.Config(**saved["config"])
    except (TypeError, KeyError) as error:
        raise UserError(f"{folder / checkpoint.CONFIG} does not describe a {plugin.name}: {error}") from None
    model = plugin(config)
    layers = {f"{name}.weight": layer for name, layer in model.named_modules()}
    for name, bits in saved.get("quantized", {}).items():
        if not hasattr(layers.get(name), "weight"):
            raise UserError(f"{folder / checkpoint.CONFIG} lists {name} as quantised, which the model lacks")
        _replace_weight(layers[name], Quantized(layers[name].weight.shape, bits))
    model.load_weights(folder, mapped)
    model.load_assets(folder)
    return model
