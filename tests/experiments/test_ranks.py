"""Two ranks under a real mpiexec, against one rank with the doubled batch."""

import importlib.util
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from conftest import missing
from safetensors.numpy import load_file

import glassgrad as gg
from glassgrad.experiments.run_folder import RunFolder

ON_LOOPBACK = ["-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1"]
FOR_EVER = ["train.steps=1000000", "train.save_minutes=1e-9", "train.eval_every=5"]
HERE = ["run_dir=ranks", "tracking=none"]


@pytest.fixture
def two_ranks():
    programs, jobs = Path(sys.executable).parent, []
    if not (importlib.util.find_spec("mpi4py") and (programs / "mpiexec").exists()):
        missing("needs MPI: pip install -e '.[mpi]'")

    def start(*arguments):
        command = [programs / "mpiexec", *ON_LOOPBACK, "-n", "2", programs / "glassgrad", *arguments]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        jobs.append(subprocess.Popen(command, encoding="utf-8", **pipes))
        return jobs[-1]

    yield start
    for job in jobs:
        with job:
            job.kill()


def finish(job, succeeds=True):
    said = job.communicate(timeout=300)[0]
    assert (job.returncode == 0) == succeeds and "Traceback" not in said, said
    return said


def ranks_of(job):
    children = psutil.Process(job.pid).children(recursive=True)
    return {child.environ()["PMI_RANK"]: child for child in children if "PMI_RANK" in child.environ()}


def losses(run):
    rows = RunFolder(run).metrics.rows()
    return [(row["step"], row.get("train_loss", row.get("val_loss"))) for row in rows]


def weights(run):
    return load_file(f"{run}/last/model.safetensors")


def assert_alike(run, other):
    np.testing.assert_allclose(losses(run), losses(other), rtol=2e-5)
    for name, values in weights(run).items():
        np.testing.assert_allclose(values, weights(other)[name], atol=1e-5, err_msg=name)


def test_ranks_and_parts_of_unequal_token_counts_equal_one_batch_with_dropout(
    two_ranks, train, glassgrad, tiny_translator
):
    recipe = [*tiny_translator, "model.dropout=0.3", "optim=sgd", "optim.lr=0.1", "train.log_every=1"]
    said = finish(
        two_ranks(*recipe, "train.batch_size=3", "train.accumulate=2", "train.eval_batches=2", *HERE)
    )
    train(*recipe, "train.batch_size=12")
    assert_alike("ranks", "run")
    assert said.count("Planned memory") == said.count("Try next") == 1
    assert json.loads(glassgrad("evaluate", "ranks", "--json").out)["loss"] == pytest.approx(
        losses("run")[-1][1]
    )


def test_a_rank_with_no_example_left_adds_nothing(two_ranks, train, tiny_lm):
    recipe = [*tiny_lm, "optim=sgd", "optim.lr=0.1", "train.steps=5", "train.log_every=1"]
    recipe += ["data.limit=140", "data.validation=0"]  # 8 windows and a little: 9 in an epoch
    recipe += ["model.context=15"]
    finish(two_ranks(*recipe, "train.batch_size=4", *HERE))
    assert " 135 tokens, 2 steps an epoch" in train(*recipe, "train.batch_size=8").err
    assert_alike("ranks", "run")


@pytest.mark.slow
def test_a_signal_to_one_rank_saves_and_resuming_is_exact(two_ranks, glassgrad, tiny_lm):
    recipe = [*tiny_lm, "optim=adam", "train.eval_every=5"]
    job = two_ranks(*recipe, "train.steps=1000000", *HERE)
    assert any(line.startswith("step 10  validation") for line in job.stdout)
    ranks_of(job)["1"].send_signal(signal.SIGTERM)
    assert "To go on: mpiexec -n 2 glassgrad resume ranks" in finish(job, succeeds=False)
    steps = gg.checkpoint.read_state("ranks/last")["history/step"].item() + 7

    assert "mpiexec -n 2 glassgrad resume ranks" in glassgrad("resume", "ranks", check=False).error
    finish(two_ranks("resume", "ranks", f"--steps={steps}"))
    finish(two_ranks(*recipe, f"train.steps={steps}", "run_dir=whole", "tracking=none"))
    assert losses("ranks") == losses("whole")
    assert all(np.array_equal(values, weights("whole")[name]) for name, values in weights("ranks").items())


@pytest.mark.slow
@pytest.mark.parametrize("rank", ["0", "1"])
def test_a_rank_that_dies_ends_the_job_with_a_whole_checkpoint(rank, two_ranks, tiny_lm):
    job = two_ranks(*tiny_lm, *FOR_EVER, *HERE)
    assert any(line.startswith("step 10  validation") for line in job.stdout)
    ranks = ranks_of(job)
    ranks[rank].kill()
    finish(job, succeeds=False)
    assert not psutil.wait_procs(ranks.values(), timeout=10)[1]
    assert gg.load("ranks/last").generate("1", tokens=2, seed=0).startswith("1")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("argument", "message"), [("model.heads=5", "heads"), ("optim.lr=1e30", "try a lower optim.lr")]
)
def test_a_failure_is_reported_once_and_ends_every_rank(argument, message, two_ranks, tiny_lm):
    said = finish(two_ranks(*tiny_lm, "train.steps=50", argument, *HERE), succeeds=False)
    (error,) = [line for line in said.splitlines() if line.startswith("error: ")]
    assert message in error


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train.stepz=3", "no key"),
        ("optim.lr=-1", "not possible"),
        ("seed=-${oc.env:PMI_RANK}", "seed="),  # rank 1 alone refuses
        ("resume nowhere", "not a run"),
        ("-m seed=0,1", "leave out mpiexec"),
    ],
)
def test_a_mistake_in_the_command_is_one_line(arguments, message, two_ranks):
    (said,) = finish(two_ranks(*arguments.split()), succeeds=False).splitlines()
    assert said.startswith("error: ") and message in said and not os.listdir()


def test_ranks_that_cannot_reach_each_other_do_not_train_alone(tmp_path, spawn, tiny_lm):
    (tmp_path / "absent" / "mpi4py").mkdir(parents=True)
    (tmp_path / "absent" / "mpi4py" / "__init__.py").touch()
    child = spawn(*tiny_lm, *HERE, PMI_SIZE="2", PYTHONPATH=os.fspath(tmp_path / "absent"))
    assert "needs MPI" in child.communicate()[1] and child.returncode == 1
