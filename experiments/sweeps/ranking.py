"""The outcome of a sweep: its settings in order of validation loss, with the mean and spread over seeds."""

import csv
import io
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from glassgrad.experiments.records import Row
from glassgrad.experiments.sweeps.folder import Trial, shortened

OBJECTIVE = "best_val_loss"
SCORES = ("accuracy", "bleu", "chrf")  # shown but never ranked on, as they may be from the test split


@dataclass(frozen=True)
class Group:
    """The trials whose choices differ only in the seed, and the results of those that finished."""

    choices: dict[str, str]
    trials: list[Trial]
    results: dict[Trial, Row]

    def figures(self) -> dict[str, list[float]]:
        """Each figure of each finished trial. A score's name says which split it is from."""
        figures = defaultdict(list)
        for result in self.results.values():
            figures[OBJECTIVE].append(result[OBJECTIVE])
            for score in SCORES:
                if score in result:
                    figures[f"{result['scored_on']}_{score}"].append(result[score])
        return figures

    def order(self) -> tuple[bool, float]:
        """A group that lacks a seed comes after the whole ones, as its mean is only of the lucky."""
        return len(self.results) < len(self.trials), statistics.mean(self.figures()[OBJECTIVE] or [math.inf])

    def best(self) -> Trial:
        """The trial with the lowest validation loss."""
        return min(self.results, key=lambda trial: self.results[trial][OBJECTIVE])


def ranked(trials: Sequence[Trial]) -> list[Group]:
    """The groups of these trials, best first."""
    groups: dict[frozenset, Group] = {}
    for trial in trials:
        choices = {key: value for key, value in trial.read_note()["choices"].items() if key != "seed"}
        group = groups.setdefault(frozenset(choices.items()), Group(choices, [], {}))
        group.trials.append(trial)
        if trial.state() == "finished":
            group.results[trial] = trial.read_result()
    return sorted(groups.values(), key=Group.order)


def as_csv(groups: Sequence[Group]) -> str:
    """The ranking at full precision. One seed has no standard deviation."""
    rows = []
    for rank, group in enumerate(groups, 1):
        row: Row = {"rank": rank, **group.choices}
        for name, values in group.figures().items():
            row[f"{name}_mean"] = statistics.mean(values)
            row[f"{name}_std"] = statistics.stdev(values) if len(values) > 1 else None
        folders = " ".join(trial.path.name for trial in group.trials)
        rows.append(row | {"finished": len(group.results), "begun": len(group.trials), "trials": folders})
    writer = csv.DictWriter(text := io.StringIO(), columns(rows), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def as_table(groups: Sequence[Group]) -> str:
    """The ranking for reading."""
    rows = [
        {
            "rank": str(rank),
            **{key: shortened(value) for key, value in group.choices.items()},
            **{name: mean_and_spread(values) for name, values in group.figures().items()},
            "finished": f"{len(group.results)} of {len(group.trials)}",
            "trials": " ".join(trial.path.name for trial in group.trials),
        }
        for rank, group in enumerate(groups, 1)
    ]
    widths = {name: max(len(name), *(len(row.get(name, "")) for row in rows)) for name in columns(rows)}
    heading = [{name: name for name in widths}, {name: "-" * width for name, width in widths.items()}]
    return "\n".join(
        " | ".join(row.get(name, "").ljust(width) for name, width in widths.items()).rstrip()
        for row in heading + rows
    )


def columns(rows: Sequence[Row]) -> list[str]:
    """Every key of the rows, in order."""
    return list(dict.fromkeys(key for row in rows for key in row))


def mean_and_spread(values: Sequence[float]) -> str:
    """The mean, and the standard deviation if there is one."""
    spread = f" ± {statistics.stdev(values):.4f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.4f}{spread}"
