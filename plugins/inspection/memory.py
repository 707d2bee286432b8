"""A plan's arena over time, against the least that its buffers could take."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from glassgrad import Plan, UserError
from glassgrad.passes.memory import Block

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COLORS = {"forward": "#6baed6", "backward": "#fd8d3c", "update": "#74c476"}


def size_unit(size: float) -> tuple[float, str]:
    """The unit that suits a number of bytes."""
    return (1e6, "MB") if size >= 1e6 else (1e3, "kB")


class Arena:
    """Where and when a finished plan keeps its transient values. `print` it, or `draw` it."""

    def __init__(self, plan: Plan) -> None:
        if "memory" not in plan.passes:
            raise UserError(
                f"this plan of backend {plan.backend.name} has no arena: nothing planned its memory"
            )
        self.plan = plan
        transient = {x: place.where for x, place in plan.places.items() if place.kind == "arena"}
        self.blocks = list(dict.fromkeys(transient.values()))
        self.live = np.zeros(len(plan.actions), np.int64)  # bytes in use during each action
        for block in self.blocks:
            self.live[block.first : block.last + 1] += block.size
        self.least_bytes = int(self.live.max(initial=0))  # no packing of these lifetimes can beat the peak
        self.unshared_bytes = sum(x.numel() * x.dtype.itemsize for x in transient)

    def figures(self) -> dict[str, int]:
        """The sizes, in bytes."""
        return {
            "state": self.plan.state_bytes,
            "arena": self.plan.arena_bytes,
            "least_possible": self.least_bytes,
            "without_reuse": self.unshared_bytes,
        }

    def __str__(self) -> str:
        scale, unit = size_unit(self.plan.arena_bytes)
        labels = ["weights, gradients and moments", "arena", "least possible arena", "arena without reuse"]
        sizes = self.figures().values()
        return "\n".join(f"{label:<32}{size / scale:>10,.2f} {unit}" for label, size in zip(labels, sizes))

    def draw(self) -> Figure:
        """Each block is a rectangle, from the action that writes it to the last that reads it."""
        from matplotlib.figure import Figure

        scale, unit = size_unit(self.plan.arena_bytes)
        figure = Figure(figsize=(10, 4.5), layout="constrained")
        axes = figure.subplots()
        for phase, color in COLORS.items():
            blocks = [block for block in self.blocks if self.plan.actions[block.first].origin.phase == phase]
            if blocks:
                _add_rectangles(axes, blocks, scale, color, f"written in {phase}")
        axes.stairs(self.live / scale, color="black", linewidth=1, label="in use")
        for size, style, name in (
            (self.plan.arena_bytes, "-", "arena"),
            (self.least_bytes, "--", "least possible"),
        ):
            label = f"{name}, {size / scale:,.2f} {unit}"
            axes.axhline(size / scale, color="#b2182b", linestyle=style, linewidth=1, label=label)
        # The optimiser's many small actions use almost none of the arena, and would squeeze the rest.
        shown = 2 + np.flatnonzero(self.live >= self.least_bytes / 50).max(initial=0)
        axes.set(
            xlabel=f"action, of {len(self.live):,}", ylabel=f"offset in the arena ({unit})", xlim=(0, shown)
        )
        axes.set_ylim(0, 1.04 * max(self.plan.arena_bytes, 1) / scale)
        figure.legend(loc="outside upper center", ncols=6, frameon=False, fontsize=9, columnspacing=1.2)
        return figure


def _add_rectangles(axes: Axes, blocks: list[Block], scale: float, color: str, label: str) -> None:
    from matplotlib.collections import PolyCollection

    corners = []
    for block in blocks:
        left, right = block.first, block.last + 1
        bottom, top = block.offset / scale, (block.offset + block.size) / scale
        corners.append([(left, bottom), (right, bottom), (right, top), (left, top)])
    axes.add_collection(
        PolyCollection(corners, facecolor=color, edgecolor="white", linewidth=0.3, label=label)
    )
