"""No run is lost: not to a rerun, a signal, a crash or a NaN."""

import errno
import json
import shutil
import signal
from collections import namedtuple
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file

import glassgrad as gg
from glassgrad.experiments import divergence, memory
from glassgrad.experiments.learner import Learner
from glassgrad.experiments.run_folder import RunFolder
from glassgrad.experiments.tasks.language import LanguageModelling

Weighted = namedtuple("Weighted", "weight")


@pytest.fixture
def twenty_steps(tiny_lm):
    return [*tiny_lm, "train.steps=20", "train.log_every=2", "train.eval_every=6", "train.average=3"]


@pytest.fixture
def during_step(monkeypatch):
    """Have `event(learner)` happen once, as the given step from now begins."""

    def arrange(step, event):
        learn, steps = Learner.step, iter(range(1, 10**6))

        def learn_after_event(self, *arguments):
            if next(steps) == step:
                event(self)
            return learn(self, *arguments)

        monkeypatch.setattr(Learner, "step", learn_after_event)

    return arrange


def record(run):
    """All that a run left, but for its timings."""
    folder, timings = (RunFolder(run), {"time", "seconds", "step_ms", "tokens_per_second"})
    rows = [*folder.metrics.rows(), *folder.samples.rows(), json.loads(folder.result.read_bytes())]
    weights = [(path / "model.safetensors").read_bytes() for path in (folder.last, folder.best)]
    return weights, [{key: value for key, value in row.items() if key not in timings} for row in rows]


@pytest.mark.parametrize(("number", "step"), [(signal.SIGINT, 7), (signal.SIGTERM, 12)])
def test_a_signal_saves_and_resuming_is_exact(number, step, train, glassgrad, twenty_steps, during_step):
    train(*twenty_steps, run_dir="whole")
    during_step(step, lambda _: signal.raise_signal(number))
    stopped = train(*twenty_steps, run_dir="my run", check=False)
    assert stopped.status == 128 + number
    assert f"Saved at step {step}. To go on: glassgrad resume 'my run'" in stopped.err
    glassgrad("resume", "my run")
    assert record("my run") == record("whole")


@pytest.mark.parametrize("save_minutes", [1e-9, 100])
def test_a_crash_resumes_from_the_last_timed_save(save_minutes, train, glassgrad, twenty_steps, during_step):
    train(*twenty_steps, run_dir="whole")
    during_step(10, lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train(*twenty_steps, f"train.save_minutes={save_minutes}")
    with open("run/metrics.jsonl", "a") as file:
        file.write('{"step": 10, "train_lo')
    assert f"Resuming at step {9 if save_minutes < 1 else 0}." in glassgrad("resume", "run").err
    assert record("run") == record("whole")


def test_a_killed_process_leaves_a_whole_checkpoint(spawn, glassgrad, tiny_lm):
    always_saving = ["train.steps=1000000", "train.save_minutes=1e-9", "train.eval_every=5"]
    child = spawn(*tiny_lm, *always_saving, "run_dir=run", "tracking=none")
    assert any(line.startswith("step 10  validation") for line in child.stderr)
    assert "another process is training" in glassgrad("resume", "run", check=False).error
    child.kill()
    child.wait()
    assert gg.load("run/last").generate("1", tokens=2, seed=0).startswith("1")
    assert "minutes already" in glassgrad("resume", "run", "--minutes", "1e-9", check=False).error
    glassgrad("resume", "run", "--steps", gg.checkpoint.read_state("run/last")["history/step"].item() + 1)


def test_a_finished_run_can_be_lengthened_from_another_folder(train, glassgrad, tiny_lm, monkeypatch):
    train(*tiny_lm, "optim=adam", "train.steps=20", run_dir="whole")
    train(*tiny_lm, "optim=adam", "train.steps=7")
    monkeypatch.chdir("whole")
    assert "at step 7 already" in glassgrad("resume", "../run", "--steps", "3", check=False).error
    glassgrad("resume", "../run", "--steps", "20")
    assert record("../run")[0] == record(".")[0]


def test_a_best_from_after_the_last_save_is_not_replaced_by_a_worse(train, glassgrad, tiny_lm, during_step):
    train(*tiny_lm, "train.steps=4", "train.eval_every=4", "optim=adam", "optim.lr=1e-2")
    during_step(41, lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        glassgrad("resume", "run", "--steps", "100")
    best = json.loads(glassgrad("evaluate", "run", "--json").out)["loss"]
    glassgrad("resume", "run", "--steps", "6")
    result = RunFolder("run").read_result()
    assert result["best_step"] > 6 and result["val_loss"] > result["best_val_loss"] == best
    assert json.loads(glassgrad("evaluate", "run", "--json").out)["loss"] == best


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_scoring_says_how_to_finish(number, train, glassgrad, tiny_lm, monkeypatch):
    train(*tiny_lm, "train.steps=2", run_dir="whole")
    with monkeypatch.context() as patched:
        patched.setattr(LanguageModelling, "score", lambda *_: signal.raise_signal(number))
        stopped = train(*tiny_lm, "train.steps=2", check=False)
        glassgrad("resume", "whole", check=False)
    assert stopped.status == 128 + number and "To finish scoring: glassgrad resume run" in stopped.err
    glassgrad("resume", "run")
    assert record("run") == record("whole")


def test_a_signal_saves_though_the_reader_of_the_log_is_gone(spawn, tiny_lm):
    child = spawn(*tiny_lm, "train.steps=1000000", "train.eval_every=1", "run_dir=run", "tracking=none")
    assert any(line.startswith("step 3  validation") for line in child.stderr)
    child.stderr.close()
    child.send_signal(signal.SIGINT)
    child.wait()
    assert RunFolder("run").is_saved()


def test_a_run_inside_its_own_data_is_not_data(train, glassgrad, tiny_lm):
    train(*tiny_lm, "data.path=.", "train.steps=1", run_dir="runs/notes")
    Path("runs/notes/best/merges.txt").write_text("a b")
    glassgrad("resume", "runs/notes", "--steps", "2")
    assert RunFolder("runs/notes").read_result()["steps"] == 2


def test_changed_data_is_noticed(train, glassgrad, tiny_lm):
    train(*tiny_lm, "train.steps=1")
    Path("text.txt").write_text(Path("text.txt").read_text()[::-1])
    assert "the data has changed" in glassgrad("resume", "run", "--steps", "2", check=False).error
    assert Path("run/result.json").exists()


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        ("run.json", '{"id":', "run.json is cut off"),
        ("config.yaml", "", "config.yaml: name needs a value"),
        ("config.yaml", "name: lm", "config.yaml: seed needs a value"),
    ],
)
def test_a_damaged_record_is_named(file, content, words, train, glassgrad, tiny_lm):
    train(*tiny_lm, "train.steps=1")
    Path("run", file).write_text(content)
    for command in ("resume", "evaluate"):
        assert words in glassgrad(command, "run", check=False).error


def test_a_taken_folder_is_refused(train, tiny_lm):
    Path("run").mkdir()
    train(*tiny_lm, "train.steps=1")
    before = record("run")
    assert "`glassgrad resume run`" in train(*tiny_lm, "train.steps=2", check=False).error
    assert record("run") == before

    shutil.copytree("run/best", "mine/best")
    assert "already holds a best" in train(*tiny_lm, run_dir="mine", check=False).error


def test_runs_in_the_same_second_get_their_own_folders():
    assert len({RunFolder.fresh("lm").path for _ in range(5)}) == 5


def test_a_nan_stops_the_run_names_the_step_and_keeps_finite_weights(train, twenty_steps, monkeypatch):
    learn, seen = Learner.step, []

    def poisoned_at_five(self, parts, lr):
        seen.append({name: array.copy() for name, array in self.model.state_dict().items()})
        if len(seen) == 5:
            parts = [part._replace(weight=part.weight * np.nan) for part in parts]
        return learn(self, parts, lr)

    monkeypatch.setattr(Learner, "step", poisoned_at_five)
    assert "not finite at step 5" in train(*twenty_steps, check=False).error
    kept = load_file("run/last/model.safetensors")
    assert all(np.array_equal(kept[name], seen[4][name]) for name in kept)
    assert not Path("run/result.json").exists()


def test_a_huge_rate_never_saves_weights_that_are_not_finite(train, twenty_steps):
    assert (
        "lower optim.lr"
        in train(*twenty_steps, "optim.lr=1e30", "train.save_minutes=1e-9", check=False).error
    )
    assert all(np.isfinite(array).all() for array in load_file("run/last/model.safetensors").values())


def test_the_first_op_to_overflow_is_named(train, twenty_steps, during_step):
    during_step(3, lambda learner: learner.model.decoder.blocks[0].feed_forward.up.weight.assign(np.inf))
    error = train(*twenty_steps, check=False).error
    assert "linear in decoder.blocks.0.feed_forward.up" in error and "not finite at step 3" in error


def test_a_fault_in_backward_is_found_with_the_steps_own_dropout():
    weight, batch = (gg.nn.Parameter(np.ones(1, np.float32)), Weighted(np.ones(1, np.float32)))
    # Where dropout gives zero, the root's value is finite and its gradient is not.
    drop = gg.nn.functional.dropout
    model = SimpleNamespace(loss=lambda x, reduction: drop(weight * x.weight, 0.5).sqrt().sum())
    seen = set()
    for seed in range(8):
        gg.manual_seed(seed)
        dropped = model.loss(batch, "sum").item() == 0
        found = divergence.culprit(model, [batch], steps_ago=1)
        assert found.startswith("the gradient of sqrt") if dropped else found is None
        seen.add(dropped)
    assert seen == {True, False}


def test_a_nan_that_a_device_reports_late_gets_its_own_step(train, twenty_steps, monkeypatch):
    learn, steps = Learner.step, iter(range(1, 100))

    def late(self, parts, lr):
        step, outcome = next(steps), learn(self, parts, lr)
        if step == 5:
            raise FloatingPointError
        return outcome._replace(grad_norm=gg.tensor(np.nan)) if step == 3 else outcome

    monkeypatch.setattr(Learner, "step", late)
    assert "not finite at step 3" in train(*twenty_steps, "train.log_every=10", check=False).error


def test_a_full_disk_during_a_save_leaves_the_checkpoint_before(
    train, glassgrad, twenty_steps, during_step, monkeypatch
):
    def write_half(path, arrays):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    train(*twenty_steps, run_dir="whole")
    with monkeypatch.context() as disk:
        during_step(9, lambda _: disk.setattr(gg.checkpoint, "write_arrays", write_half))
        assert "No space left" in train(*twenty_steps, "train.save_minutes=1e-9", check=False).error
    assert "Resuming at step 8." in glassgrad("resume", "run").err
    assert record("run") == record("whole")


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["model.width=65536", "model.blocks=8"], "make the model smaller"),
        (["model.width=64", "data.stride=1", "train.batch_size=300"], "lower the batch size"),
    ],
)
def test_a_plan_larger_than_the_machine_is_refused(arguments, advice, train, tiny_lm, monkeypatch):
    monkeypatch.setattr(memory, "host_bytes", lambda: 10**7)
    assert advice in train(*tiny_lm, *arguments, check=False).error
    assert not Path("run").exists()
