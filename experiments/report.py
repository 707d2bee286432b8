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

MOST_SAMPLE_STEPS = 12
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

    from glassgrad.experiments.pictures import loss_curves, other_curves, watched_curves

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
        curves=embedded(other_curves(metrics)),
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
