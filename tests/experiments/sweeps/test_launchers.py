"""Each launcher for real: trials in other processes fail, stop and resume as they do in one."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import joblib
import psutil
import pytest
from hydra import compose, initialize_config_module

from glassgrad.experiments.sweeps.folder import SweepFolder
from glassgrad.experiments.sweeps.trials import threads_for
from glassgrad.experiments.tracking import store
from glassgrad.plugins.caches import cache_folder

PLUGINS = {"joblib": "hydra_joblib_launcher", "ray": "hydra_ray_launcher", "slurm": "hydra_submitit_launcher"}
MAIN = "from glassgrad.experiments.cli import main; main()"
MIXED = ["train.steps=4", "optim.lr=1e30,1e-3,-1", "run_dir=run"]
LONG = ["train.steps=3000", "train.eval_every=0", "tracking=none"]


@pytest.mark.parametrize(
    ("launcher", "keys", "threads"),
    [
        ("joblib", ["hydra.launcher.n_jobs=3"], 4),
        ("joblib", ["hydra.launcher.n_jobs=30"], 1),
        ("joblib", ["hydra.launcher.n_jobs=12", "+hydra.sweeper.n_jobs=2"], 6),
        ("ray", ["hydra.launcher.ray.remote.num_cpus=3"], 3),
        ("slurm", [], 4),
    ],
)
def test_parallel_trials_divide_the_cores(launcher, keys, threads, needs, monkeypatch):
    needs(PLUGINS[launcher], launcher)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 12)
    with initialize_config_module("glassgrad.conf", version_base="1.3"):
        config = compose("config", [f"launcher={launcher}", *keys], return_hydra_config=True)
    assert threads_for(config.hydra) == threads


def check_mixed(status, out, err, reproduce, weights):
    assert status == 1 and "error: these trials failed: 0, 2" in err and "Traceback" not in err, err
    assert [trial.state() for trial in SweepFolder("run").trials()] == ["diverged", "finished", "failed"]
    assert "validation loss" in Path("run/1/log.txt").read_text("utf-8")
    assert weights(reproduce(out)) == weights("again")


@pytest.mark.slow
def test_joblib_shares_a_new_store_and_kernel_cache(spawn, needs, reproduce, weights):
    from mlflow import MlflowClient

    needs(PLUGINS["joblib"], "joblib")
    keys = "launcher=joblib", "hydra.launcher.n_jobs=2", "model=mlp", "optim=sgd", "train.clip=null"
    child = spawn(*keys, *MIXED, GLASSGRAD_CACHE=os.path.abspath("cache"))
    out, err = child.communicate()
    assert "warning" not in err and "Compiling" in Path("run/1/log.txt").read_text("utf-8")
    client = MlflowClient(store.local_uri())
    found = client.search_runs([client.get_experiment_by_name("mlp").experiment_id])
    assert sorted(run.info.status for run in found) == ["FAILED", "FAILED", "FAILED", "FINISHED"]
    assert f"threads: {max(joblib.cpu_count() // 2, 1)}\n" in Path("run/1/config.yaml").read_text("utf-8")
    check_mixed(child.returncode, out.rstrip() + " tracking=none", err, reproduce, weights)


@pytest.mark.slow
@pytest.mark.parametrize(("kill", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)])
def test_a_signal_saves_every_parallel_trial(kill, number, needs, tiny_lm, wait_for):
    needs(PLUGINS["joblib"], "joblib")
    keys = "launcher=joblib", "hydra.launcher.n_jobs=2", "seed=0,1,2", "train.minutes=5", "run_dir=run"
    command = [sys.executable, "-c", MAIN, *tiny_lm, *keys, "tracking=none"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as child:
        try:
            wait_for(child, "run/0/metrics.jsonl", "run/1/metrics.jsonl")
            kill(child.pid, number)
            err = child.communicate(timeout=60)[1]
        except BaseException:
            os.killpg(child.pid, signal.SIGKILL)
            raise
    assert child.returncode == 128 + number and "resume run\n" in err and "Traceback" not in err, err
    trials = SweepFolder("run").trials()
    assert [(trial.state(), trial.is_saved()) for trial in trials] == [("unfinished", True)] * 2


@pytest.fixture
def two_workers(spawn, needs, tiny_lm, wait_for):
    """A sweep of three trials, once two are training, and the workers that have those."""
    needs(PLUGINS["joblib"], "joblib")

    def start(*keys):
        pool = "launcher=joblib", "hydra.launcher.n_jobs=2", "seed=0,1,2", "run_dir=run"
        child = spawn(*tiny_lm, *pool, *LONG, *keys)
        wait_for(child, "run/0/metrics.jsonl", "run/1/metrics.jsonl")
        family = psutil.Process(child.pid).children()
        return child, [x for x in family if any(file.path.endswith("log.txt") for file in x.open_files())]

    return start


@pytest.mark.slow
def test_a_sweep_outlives_a_killed_worker(two_workers, reproduce, weights):
    child, workers = two_workers("train.steps=10000", "train.save_minutes=0.002")
    workers[0].kill()
    out, err = child.communicate()
    assert child.returncode == 0 and err.count("a worker was killed") == 1, err
    assert [trial.state() for trial in SweepFolder("run").trials()] == ["finished"] * 3
    assert weights(reproduce(out)) == weights("again")


@pytest.mark.slow
def test_the_workers_of_a_killed_sweep_save_and_leave(two_workers):
    child, workers = two_workers("train.steps=10000000")
    child.kill()
    try:
        child.communicate(timeout=60)  # which waits for all that hold its pipes
    finally:
        for worker in filter(psutil.Process.is_running, workers):
            worker.kill()
    trials = SweepFolder("run").trials()
    assert [(trial.state(), trial.is_saved()) for trial in trials] == [("unfinished", True)] * 2


@pytest.mark.slow
def test_a_trial_that_always_kills_its_process_is_passed_over(spawn, tiny_lm):
    Path("sitecustomize.py").write_text(
        "import os, sys\n"
        "sys.addaudithook(lambda event, on: event == 'open' and str(on[0]).endswith('0/metrics.jsonl')"
        " and os.kill(os.getpid(), 9))"
    )

    def status_of(*arguments):
        child = spawn(*arguments, PYTHONPATH=os.getcwd())
        child.communicate()
        return child.returncode

    first = status_of("-m", *tiny_lm, "seed=0,1", "train.steps=2", "tracking=none", "run_dir=run")
    assert [first, status_of("resume", "run"), status_of("resume", "run")] == [-9, -9, 1]
    killed, other = SweepFolder("run").trials()
    assert "killed 2 times" in killed.read_note()["error"] and other.state() == "finished"


@pytest.mark.slow
def test_submitit_goes_past_failures(spawn, needs, tiny_lm, reproduce, weights):
    needs(PLUGINS["slurm"], "slurm")
    child = spawn("hydra/launcher=submitit_local", *tiny_lm, *MIXED, "tracking=none")
    out, err = child.communicate()
    check_mixed(child.returncode, out, err, reproduce, weights)


@pytest.mark.slow
def test_a_preempted_job_saves_and_resumes(spawn, needs, tiny_lm, wait_for, reproduce, weights):
    needs(PLUGINS["slurm"], "slurm")
    child = spawn("hydra/launcher=submitit_local", *tiny_lm, *LONG, "run_dir=run")
    wait_for(child, "run/0/metrics.jsonl")
    (job,) = [x for x in psutil.Process(child.pid).children(True) if "submitit.core._submit" in x.cmdline()]
    job.send_signal(signal.SIGTERM)  # Slurm sends both
    wait_for(child, "run/0/last")
    job.send_signal(signal.SIGUSR2)
    out, err = child.communicate()
    assert child.returncode == 0, err
    assert "Requeued job" in next(Path("run/.submitit").rglob("*log.out")).read_text("utf-8")
    log = Path("run/0/log.txt").read_text("utf-8")
    assert "Resuming at step" in log and "Resuming at step 0" not in log
    assert weights(reproduce(out)) == weights("again")


# Ray asks cloud metadata addresses when it starts, so it gets a network that has nothing but loopback.
OFFLINE = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
ONLY_LOOPBACK = "import socket; assert [name for _, name in socket.if_nameindex()] == ['lo']"


@pytest.mark.slow
def test_ray_on_a_local_cluster(needs, tiny_lm, reproduce, weights, tmp_path):
    needs(PLUGINS["ray"], "ray")
    if (
        not shutil.which("unshare")
        or subprocess.run([*OFFLINE, sys.executable, "-c", ONLY_LOOPBACK]).returncode
    ):
        pytest.skip("Ray is only started in a network namespace, and none can be made here")
    (home := tmp_path / "home").mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    init = "address=local", "include_dashboard=false", "num_cpus=2", "object_store_memory=100000000"
    keys = ["launcher=ray", *(f"++hydra.launcher.ray.init.{key}" for key in init), "tracking=none"]
    with tempfile.TemporaryDirectory() as scratch:  # tmp_path is too long for Ray's sockets
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | {
            "HOME": str(home),
            "GLASSGRAD_CACHE": str(cache_folder()),
            "RAY_TMPDIR": scratch,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        command = [*OFFLINE, sys.executable, "-c", f"{ONLY_LOOPBACK}; {MAIN}", *keys, *tiny_lm, *MIXED]
        done = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8")
    check_mixed(done.returncode, done.stdout, done.stderr, reproduce, weights)


def test_rays_usage_statistics_are_off(glassgrad, monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "")
    monkeypatch.delenv("RAY_USAGE_STATS_ENABLED")
    glassgrad("-m", "nothing=1,2", "tracking=none", check=False)
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"


@pytest.mark.slow
@pytest.mark.parametrize(("choice", "extra"), [("launcher=slurm", "slurm"), ("sweep=optuna", "optuna")])
def test_a_missing_plugin_names_its_extra(choice, extra, spawn):
    Path("hidden/hydra_plugins").mkdir(parents=True)
    Path("hidden/hydra_plugins/__init__.py").touch()  # an ordinary package hides the installed plugins
    err = spawn(choice, PYTHONPATH=os.path.abspath("hidden")).communicate()[1]
    assert err.endswith(f"is not installed: pip install '.[{extra}]'\n") and err.count("\n") == 1
