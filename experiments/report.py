"""`report.html`: all of a run on one page that needs no other file and no network."""

from __future__ import annotations

import base64
import io
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from glassgrad import Plan
from glassgrad.experiments.console import describe, log
from glassgrad.experiments.records import Row, replace_text
from glassgrad.experiments.run_folder import RunFolder
from glassgrad.plugins.inspection import Arena

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NOT_CURVES = {"step", "time", "epoch", "train_loss", "val_loss"}
MOST_SAMPLE_STEPS, MOST_WATCHED_LABELS = 12, 30
LONGEST_FIGURE = 24  # characters; longer text, such as a score's signature, is a note


@contextmanager
def reporting(folder: RunFolder, plan: Plan) -> Iterator[None]:
    """Leave a report when the block ends, however it does. A report that fails costs only a warning."""
    ending = ""
    try:
        yield
    except BaseException as error:
        ending = f"This run failed: {error}" if isinstance(error, Exception) else "This run was interrupted."
        raise
    finally:
        try:
            write_report(folder, plan, ending)
        except Exception as error:
            log.warning("%s has no report: %s", folder.name, error)


def write_report(folder: RunFolder, plan: Plan, ending: str = "") -> None:
    """Write the page from the run's files and the plan of its step. `ending` is why it did not finish."""
    import jinja2

    from glassgrad.experiments.pictures import loss_curves

    metrics = folder.metrics.rows()
    result = folder.read_result() if folder.result.exists() else {}
    figures = [line.split(" ", 1) for line in describe(result)]
    arena = Arena(plan) if "memory" in plan.passes else None
    drawn = [path for path in sorted(folder.path.glob("*.png")) if path.is_file()]
    template = files("glassgrad.experiments").joinpath("report.jinja").read_text("utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
        name=folder.path.name,
        ending=ending,
        figures=[(name, value) for name, value in figures if len(value) <= LONGEST_FIGURE],
        notes=[(name, value) for name, value in figures if len(value) > LONGEST_FIGURE],
        loss=embedded(loss_curves(metrics)) if any("train_loss" in row for row in metrics) else None,
        curves=embedded(curves(metrics)),
        watched=embedded(watched_curves(metrics)),
        last_watched=last_watched(metrics),
        samples=some_samples(folder.samples.rows()),
        pictures={path.stem: data_uri("png", path.read_bytes()) for path in drawn},
        memory=arena or f"weights, gradients and moments  {plan.state_bytes / 1e6:,.2f} MB",
        arena=arena and embedded(arena.draw()),
        config=folder.config.read_text("utf-8"),
    )
    replace_text(folder.report, page)


def data_uri(kind: str, content: bytes) -> str:
    """A picture as the text of its own address."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def embedded(figure: Figure | None) -> str | None:
    """A figure, if there is one, for an `img` element."""
    if figure is None:
        return None
    figure.savefig(content := io.BytesIO(), format="svg")
    return data_uri("svg+xml", content.getvalue())


def series(metrics: Sequence[Row], key: str) -> tuple[list[int], list[float]]:
    """The steps that have a figure, and its values."""
    rows = [row for row in metrics if key in row]
    return [row["step"] for row in rows], [row[key] for row in rows]


def curves(metrics: Sequence[Row]) -> Figure | None:
    """The learning rate, the gradient's norm and the speed, side by side."""
    from matplotlib.figure import Figure

    keys = dict.fromkeys(key for row in metrics for key in row if key not in NOT_CURVES and "/" not in key)
    if not keys:
        return None
    figure = Figure(figsize=(10, 2.6))
    figure.subplots_adjust(left=0.07, right=0.98, bottom=0.18, wspace=0.3)
    for axes, key in zip(figure.subplots(1, len(keys), squeeze=False).flat, keys):
        axes.plot(*series(metrics, key), marker="." if len(metrics) < 30 else "")
        axes.set(title=key, xlabel="step")
        axes.locator_params("x", integer=True, min_n_ticks=1)
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
        axes.grid(alpha=0.3)
    return figure


def watched_curves(metrics: Sequence[Row]) -> Figure | None:
    """The deviation of each watched value and gradient, on a scale that shows it vanish or explode."""
    from matplotlib import rcParams
    from matplotlib.figure import Figure
    from matplotlib.rcsetup import cycler

    paths = dict.fromkeys(key.partition("/")[0] for row in metrics for key in row if "/" in key)
    if not paths:
        return None
    legend_rows = math.ceil(len(paths) / 3) if len(paths) <= MOST_WATCHED_LABELS else 0
    figure = Figure(figsize=(10, 3.2 + 0.2 * legend_rows), layout="constrained")
    for axes, kind in zip(figure.subplots(1, 2), ("value", "gradient")):
        axes.set_prop_cycle(cycler(linestyle=["-", "--", ":"]) * rcParams["axes.prop_cycle"])
        drawn = {path: series(metrics, f"{path}/{kind}/std") for path in paths}
        lines = [axes.plot(*points, marker="." if len(metrics) < 30 else "")[0] for points in drawn.values()]
        positive = [value for _, values in drawn.values() for value in values if value > 0]
        wide = positive and max(positive) > 10 * min(positive)
        axes.set(title=f"deviation of the {kind}", xlabel="step", yscale="log" if wide else "linear")
        axes.locator_params("x", integer=True, min_n_ticks=1)
        axes.grid(alpha=0.3)
    if legend_rows:
        figure.legend(lines, paths, loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    return figure


def last_watched(metrics: Sequence[Row]) -> dict[str, dict[str, float]]:
    """The latest figures of each watched value and gradient."""
    table: dict[str, dict[str, float]] = defaultdict(dict)
    for key, value in next((row for row in reversed(metrics) if any("/" in key for key in row)), {}).items():
        if "/" in key:
            what, _, figure = key.rpartition("/")
            table[what][figure] = value
    return table


def some_samples(rows: Sequence[Row]) -> list[tuple[int, list[Any]]]:
    """The samples of a few steps spread over the run, the last step first."""
    by_step = defaultdict(list)
    for row in rows:
        by_step[row["step"]].append(row)
    steps = list(by_step.items())[::-1]
    return steps[:: max(math.ceil(len(steps) / MOST_SAMPLE_STEPS), 1)]
