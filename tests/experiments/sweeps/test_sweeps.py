"""A sweep ranks its trials, survives their failures, and can be stopped and resumed."""

import csv
import signal
import statistics
from pathlib import Path

import pytest

from glassgrad.experiments import runs
from glassgrad.experiments.records import write_json
from glassgrad.experiments.sweeps import ranking
from glassgrad.experiments.sweeps.folder import SweepFolder
from glassgrad.experiments.tracking import store
from glassgrad.experiments.training import Training

DIVERGING = "1e30"


@pytest.fixture
def short(tiny_lm, monkeypatch):
    monkeypatch.setattr("glassgrad.experiments.report.write_report", lambda *_: None)  # most of a tiny run
    return [*tiny_lm, "train.steps=4"]


def table(folder="run"):
    return list(csv.DictReader(Path(folder, "ranking.csv").read_text("utf-8").splitlines()))


def states():
    return [trial.state() for trial in SweepFolder("run").trials()]


def test_seeds_are_averaged_and_the_best_is_reproduced(train, short, reproduce, weights):
    Path("text.txt").rename(odd := "it's ${a}, (1).txt")
    finished = train("-m", *short, f"data.path={odd}", "sample.prompt=a, b", "optim.lr=1e-5,1e-2", "seed=0,1")
    losses = [trial.read_result()["best_val_loss"] for trial in SweepFolder("run").trials()]
    first, second = table()
    assert (first["optim.lr"], first["trials"], second["trials"]) == ("0.01", "2 3", "0 1")
    assert float(first["best_val_loss_mean"]) == statistics.mean(losses[2:])
    assert float(first["best_val_loss_std"]) == statistics.stdev(losses[2:]) > 0
    assert f"{statistics.mean(losses[2:]):.4f} ± {statistics.stdev(losses[2:]):.4f}" in finished.out
    best = reproduce(finished.out)
    assert best == f"run/{losses.index(min(losses))}" and weights(best) == weights("again")


def test_the_ranking_ignores_test_scores_and_lucky_seeds():
    folder = SweepFolder(".")
    outcomes = [("a", 0.5, 0.99), ("b", 0.4, 0.10), ("c", 0.1, 0.99), ("c", None, None)]
    for number, (choice, loss, accuracy) in enumerate(outcomes):
        trial = folder.trial(str(number))
        trial.write_note({"choices": {"key": choice, "seed": str(number)}})
        if loss:
            write_json(trial.result, {"best_val_loss": loss, "accuracy": accuracy, "scored_on": "test"})
    groups = ranking.ranked(folder.trials())
    assert [group.choices["key"] for group in groups] == ["b", "a", "c"]
    assert "test_accuracy" in ranking.as_table(groups) and "1 of 2" in ranking.as_table(groups)


def test_a_sweep_of_ones_own_is_reproduced_with_its_other_keys(train, tiny_lm, short, reproduce, weights):
    Path("mine/sweep").mkdir(parents=True)
    Path("mine/sweep/short.yaml").write_text(
        "# @package _global_\noptim: {lr: 0.02}\nhydra: {sweeper: {params: {train.epochs: '1,2'}}}"
    )
    finished = train(*tiny_lm, "sweep=short", "--config-dir", "mine")
    assert weights(reproduce(finished.out)) == weights("again") and len(table()) == 2


@pytest.mark.parametrize(("name", "keys"), [("grid", ["optim.lr=1e-3", "seed=3,4"]), ("seeds", [])])
def test_a_ready_sweep_needs_no_flag_and_yields_to_the_command_line(name, keys, train, short):
    assert "sweep=" not in train(*short, f"sweep={name}", *keys).out
    assert [row["finished"] for row in table()] == ["2" if keys else "5"]


def test_failures_are_listed_and_only_those_that_can_be_mended_are_tried_again(train, glassgrad, short):
    keys = "data.path=text.txt,late.txt", f"optim.lr={DIVERGING},1e-3"
    finished = train("-m", *short[2:], "model=lm", *keys, check=False)
    assert finished.error == "error: these trials failed: 0, 2, 3"
    assert states() == ["diverged", "finished", "failed", "failed"]
    assert "diverged: " in finished.out and finished.out.count("late.txt does not exist") == 2

    Path("late.txt").write_bytes(Path("text.txt").read_bytes())
    resumed = glassgrad("resume", "run", check=False)
    assert resumed.error == "error: these trials failed: 0, 2"
    assert "Trial 0" not in resumed.err and "Trial 1" not in resumed.err


def test_an_unforeseen_error_leaves_its_traceback(train, short, monkeypatch):
    monkeypatch.setattr(runs, "set_up", lambda _: 1 / 0)
    assert "ZeroDivisionError" in train("-m", *short, check=False).out
    assert "Traceback" in Path("run/0/log.txt").read_text("utf-8")


@pytest.fixture
def ctrl_c(monkeypatch):
    """Ctrl-C in the second step of the second trial, once."""
    step = Training.step

    def interrupted(training):
        step(training)
        if (training.folder.path.name, training.history.step) == ("1", 2):
            monkeypatch.setattr(Training, "step", step)
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Training, "step", interrupted)


def test_ctrl_c_and_resume_give_the_same_sweep(train, glassgrad, short, ctrl_c, weights, monkeypatch):
    stopped = train("-m", *short, "seed=0,1,2", check=False)
    assert stopped.status == 130 and stopped.err.endswith("To go on: glassgrad resume run\n")
    assert states() == ["finished", "unfinished"] and table()[0]["finished"] == "1"
    assert "glassgrad resume run" in train("-m", *short, check=False).error
    assert "glassgrad resume run" in train(*short, check=False).error
    assert "for one run" in glassgrad("resume", "run", "--steps", "9", check=False).error

    with monkeypatch.context() as patch:
        patch.chdir("run")
        resumed = glassgrad("resume", ".")
    assert "Trial 0" not in resumed.err and "Resuming at step 2" in resumed.err
    train("-m", *short, "seed=0,1,2", run_dir="whole")
    assert table() == table("whole") and weights("run/1") == weights("whole/1")


def test_a_search_goes_past_failures_and_resumes_on_its_path(train, glassgrad, short, ctrl_c, needs):
    needs("hydra_optuna_sweeper", "optuna")
    short.remove("model.heads=2")
    search = ["sweep=optuna", "model.heads=2,5", "hydra.sweeper.n_trials=6"]
    search += ["hydra.sweeper.sampler.n_startup_trials=2", "hydra.sweeper.sampler.seed=5"]
    assert train(*short, *search, check=False).status == 130
    assert "these trials failed" in glassgrad("resume", "run", check=False).error
    assert len(states()) == 6 and set(states()) == {"finished", "failed"}
    train(*short, *search, run_dir="whole", check=False)
    assert table() == table("whole") and len({row["optim.lr"] for row in table()}) == 6


def test_a_trial_with_other_keys_never_takes_an_earlier_ones_folder():
    folder = SweepFolder(".")
    folder.place(3, ["seed=1"]).write_note({"overrides": ["seed=1"]})
    assert [folder.place(3, [keys]).path.name for keys in ("seed=1", "seed=2")] == ["3", "3-2"]


@pytest.mark.slow
def test_a_sweep_is_one_parent_in_mlflow_with_a_child_for_each_trial(glassgrad, short, ctrl_c):
    from mlflow import MlflowClient

    def statuses():
        client = MlflowClient(store.local_uri())
        found = client.search_runs([client.get_experiment_by_name("lm").experiment_id])
        (parent,) = [run for run in found if "mlflow.parentRunId" not in run.data.tags]
        for run in found:
            assert run is parent or run.data.tags["mlflow.parentRunId"] == parent.info.run_id
            assert len(client.get_metric_history(run.info.run_id, "lr")) in (0, 2, 4)
        assert "| best_val_loss" in parent.data.tags["mlflow.note.content"]
        return {run.info.run_name: (run.info.status, run.data.params.get("optim.lr")) for run in found}

    keys = "optim.lr=0.01,0.02,-1", "train.log_every=1", "run_dir=run"
    assert "warning" not in glassgrad("-m", *short, *keys, check=False).err
    assert statuses()["lm optim.lr=0.02"] == ("KILLED", "0.02")
    assert "warning" not in glassgrad("resume", "run", check=False).err
    assert statuses() == {
        "lm run": ("FAILED", None),
        "lm optim.lr=0.01": ("FINISHED", "0.01"),
        "lm optim.lr=0.02": ("FINISHED", "0.02"),
        "lm optim.lr=-1": ("FAILED", None),
    }
