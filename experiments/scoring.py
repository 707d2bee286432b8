"""Scoring a saved model, the way its run did wherever there is a run to ask."""

import math
from pathlib import Path
from typing import Any

from glassgrad import UserError
from glassgrad.experiments.batching import for_ranks
from glassgrad.experiments.evaluation import mean_loss
from glassgrad.experiments.run_folder import RunFolder
from glassgrad.experiments.runs import set_up_again
from glassgrad.experiments.settings import BatchSettings, ScoreSettings, Settings, checked
from glassgrad.experiments.tasks import task_for
from glassgrad.experiments.tasks.base import Model

BATCH_TOKENS = 1024  # for a model with no run


def run_of(source: str) -> RunFolder | None:
    """The run that `source` is, or that it is a checkpoint of."""
    path = Path(source).expanduser()
    folders = [RunFolder(source), RunFolder(path.resolve().parent)] if path.is_dir() else []
    return next((folder for folder in folders if folder.is_run()), None)


def evaluate(
    model: Model,
    source: str,
    data: dict[str, Any],
    score: dict[str, Any],
    split: str | None = None,
    batches: int | None = None,
) -> dict[str, Any]:
    """The figures of the model loaded from `source`. `data` and `score` hold keys of those groups."""
    run = run_of(source)
    config = run.read_config() if run else {"data": {}, "score": {}, "train": {}}
    how = checked(ScoreSettings, config["score"] | score, "score")

    if data.keys() & {"path", "source", "target"}:
        if split:
            raise UserError("--split chooses from the run's own data, so it cannot go with other data")
        inherited = {key: config["data"][key] for key in ("context", "columns") if key in config["data"]}
        task = task_for(type(model))(inherited | data)
        batching = checked(BatchSettings, {"batch_tokens": BATCH_TOKENS, "eval_batches": batches})
        examples = task.read(model)
    elif run:
        config["data"] |= data
        config["train"] |= {} if batches is None else {"eval_batches": batches}
        settings = checked(Settings, config)
        task, _, splits = set_up_again(run, settings, model)
        if split == "test" and not splits.test:
            raise UserError(f"the data of {run.name} has no test split")
        batching = for_ranks(settings.train, run.read_origin()["ranks"] if batches is None else 1)
        examples = getattr(splits, split or "validation")
    else:
        raise UserError(f"{source} is not a run, so it has no data of its own: give --data")

    loss = mean_loss(model, examples, batching)
    if not math.isfinite(loss):
        raise FloatingPointError(f"the loss of {source} on this data is not finite")
    figures = (
        {"loss": loss, "perplexity": math.exp(min(loss, 700))} if task.unit == "tokens" else {"loss": loss}
    )
    return figures | task.score(model, examples, batching, how)
