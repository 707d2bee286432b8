"""The loop: accumulation, schedules, stopping, averaging, and the run folder."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import glassgrad as gg
from glassgrad.experiments import training
from glassgrad.experiments.learner import Learner
from glassgrad.experiments.run_folder import RunFolder
from glassgrad.experiments.settings import OptimSettings
from glassgrad.plugins.models.lm import LanguageModel


def result(run="run"):
    return json.loads(Path(run, "result.json").read_bytes())


def column(key, run="run"):
    return {row["step"]: row[key] for row in RunFolder(run).metrics.rows() if key in row}


def test_accumulated_parts_equal_one_batch_with_unequal_token_counts():
    rows = [np.random.default_rng(length).integers(0, 20, length + 1) for length in (2, 3, 9, 30)]
    sgd = OptimSettings("sgd", lr=1.0, schedule="constant", warmup=0, floor=0, weight_decay=0)

    def gradients(parts):
        gg.manual_seed(0)
        model = LanguageModel(LanguageModel.Config(vocab_size=20, context=32, blocks=1, width=32, heads=2))
        before = {name: array.copy() for name, array in model.state_dict().items()}
        size = len(rows) // parts
        batches = [model.batch(rows[start : start + size]) for start in range(0, len(rows), size)]
        outcome = Learner(model, sgd, clip=None).step(batches, lr=1.0)
        assert outcome.targets == 44
        return outcome.read()[0], {name: before[name] - array for name, array in model.state_dict().items()}

    with gg.use_backend("numpy"):
        loss, whole = gradients(1)
        assert max(np.abs(gradient).max() for gradient in whole.values()) > 0.01
        for parts in (2, 4):
            parts_loss, added = gradients(parts)
            assert parts_loss == pytest.approx(loss, rel=1e-5)
            for name in whole:
                np.testing.assert_allclose(added[name], whole[name], atol=1e-6)


def test_a_run_with_accumulation_follows_the_run_with_the_large_batch(train, tiny_lm):
    shared = [*tiny_lm, "model.dropout=0", "train.steps=7", "train.log_every=1", "backend=numpy"]
    train(*shared, run_dir="whole")
    train(*shared, "train.batch_size=2", "train.accumulate=2", run_dir="parts")
    assert column("train_loss", "parts") == pytest.approx(column("train_loss", "whole"), rel=1e-4)


@pytest.mark.parametrize("validation", [0.25, 50])
def test_a_limit_on_the_text_leaves_the_share_or_the_count_to_validate_on(validation, train, tiny_lm):
    Path("text.txt").write_text("abcd" * 100)
    keys = "data.limit=200", f"data.validation={validation}", "data.stride=1", "train.batch_size=1"
    assert f" {200 - 50 - 16} steps an epoch" in train(*tiny_lm, *keys, "train.steps=1").err


def test_the_run_folder_and_the_report(train, tiny_lm):
    finished = train(*tiny_lm, "train.epochs=4", "train.log_every=1", "train.eval_every=null")
    assert {"config.yaml", "metrics.jsonl", "result.json", "last", "best"} <= {
        p.name for p in Path("run").iterdir()
    }
    assert list(column("val_loss")) == [5, 10, 15, 20]
    assert [row["step"] for row in RunFolder("run").samples.rows()] == [5, 10, 15, 20]
    figures, losses = result(), list(column("train_loss").values())
    assert figures["steps"] == 20 and figures["val_loss"] == column("val_loss")[20]
    assert figures["train_loss"] == pytest.approx(np.average(losses[-5:], weights=[4, 4, 4, 4, 3]))
    assert losses[-1] < losses[0]
    assert figures["step_ms"] > 0 and figures["seconds"] > 0
    assert "Planned memory" in finished.err and "tokens/s" in finished.err and "\r" not in finished.err
    assert "glassgrad generate run" in finished.out


@pytest.mark.parametrize("steps", [20, 60])
def test_the_schedule_follows_the_length(steps, train, tiny_lm):
    train(
        *tiny_lm,
        f"train.steps={steps}",
        "train.log_every=1",
        "optim.lr=0.01",
        "optim.warmup=0.2",
        "optim.floor=0.1",
    )
    rates = np.array(list(column("lr").values()))
    peak = rates.argmax()
    assert abs(peak - 0.2 * steps) <= 1 and rates[peak] == pytest.approx(0.01, rel=0.02)
    assert (np.diff(rates[: peak + 1]) > 0).all() and (np.diff(rates[peak:]) < 0).all()
    assert rates[0] > 0 and rates[-1] == pytest.approx(0.001, rel=0.05)


def test_a_run_by_minutes_ends_by_the_clock(train, tiny_lm):
    train(*tiny_lm, "train.minutes=0.005")
    assert result()["seconds"] >= 0.3 and result()["val_loss"] == column("val_loss")[result()["steps"]]


def test_early_stopping_keeps_best_and_last_apart(train, glassgrad, tiny_lm):
    Path("text.txt").write_text("".join(np.random.default_rng(0).choice(list("abcdefgh"), 380)))  # only noise
    finished = train(*tiny_lm, "train.steps=3000", "train.eval_every=20", "train.patience=3", "optim.lr=0.01")
    figures = result()
    assert "Stopped early" in finished.err and figures["steps"] == figures["best_step"] + 60
    assert figures["best_val_loss"] == min(column("val_loss").values()) < figures["val_loss"]
    for model, key in (("run", "best_val_loss"), ("run/last", "val_loss")):
        assert json.loads(glassgrad("evaluate", model, "--json").out)["loss"] == pytest.approx(figures[key])
    glassgrad("resume", "run", "--steps", figures["steps"] + 5)
    assert result()["steps"] == figures["steps"] + 5


@pytest.mark.parametrize(("loss_of_mean", "share_of_last"), [(0.5, 0.5), (1.5, 1.0)])
def test_best_is_the_mean_of_the_last_checkpoints_if_that_is_better(
    loss_of_mean, share_of_last, train, tiny_lm, monkeypatch
):
    train(*tiny_lm, "optim=adam", "train.steps=3", run_dir="three")
    losses = iter([4.0, 3.0, 2.0, 1.0, loss_of_mean])
    monkeypatch.setattr(training, "mean_loss", lambda *_: next(losses))
    train(*tiny_lm, "optim=adam", "train.steps=4", "train.eval_every=1", "train.average=2")
    assert (result()["val_loss"], result()["best_val_loss"]) == (1.0, min(1.0, loss_of_mean))
    before, last, best = (
        load_file(f"{name}/model.safetensors") for name in ("three/last", "run/last", "run/best")
    )
    for name in best:
        assert not np.array_equal(before[name], last[name])
        np.testing.assert_allclose(
            best[name], before[name] + share_of_last * (last[name] - before[name]), atol=1e-6
        )


def test_lora_trains_only_the_adapters(train, tiny_lm):
    train(*tiny_lm, "train.steps=2", run_dir="base")
    tuning = [
        "model=gpt2",
        "model.pretrained=base",
        "model.lora_rank=2",
        "data.path=text.txt",
        "data.context=16",
    ]
    train(*tuning, "train.steps=20", "optim.lr=0.01", "sample.tokens=4")
    base, tuned = load_file("base/best/model.safetensors"), load_file("run/last/model.safetensors")
    assert tuned.keys() > base.keys() and all(np.array_equal(base[name], tuned[name]) for name in base)
    assert result()["val_loss"] < column("val_loss")[0] == pytest.approx(result("base")["val_loss"])
