"""MLflow mirrors the run folder, and can never hurt the run."""

import base64
import contextlib
import http.server
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import Request, url2pathname, urlopen

import numpy as np
import pytest
from PIL import Image

import glassgrad as gg
from glassgrad.experiments.provenance import commit
from glassgrad.experiments.run_folder import RunFolder
from glassgrad.experiments.tracking import store, tracker


def make_repository():
    def git(*words):
        return subprocess.check_output(
            ["git", "-c", "user.name=a", "-c", "user.email=a@a", *words], text=True
        )

    Path("code.py").write_text("1")
    git("init", "-q")
    git("remote", "add", "origin", "https://example.invalid/code.git")
    git("add", "code.py")
    git("commit", "-qm", "Begin")
    return git("rev-parse", "HEAD").strip()


def test_the_commit_says_when_the_code_has_changed():
    assert commit(Path()) is None
    head = make_repository()
    Path("untracked").touch()
    assert commit(Path()) == head
    Path("code.py").write_text("22")
    assert commit(Path()) == f"{head}-dirty"


def test_a_resumed_run_is_one_mlflow_run_with_no_repeats(glassgrad, tiny_lm, monkeypatch):
    from mlflow import MlflowClient

    monkeypatch.setenv("SOME_TOKEN", "s3cr3t-value")
    head = make_repository()
    finished = glassgrad(*tiny_lm, "train.steps=10", "train.log_every=2", "run_dir=run")
    assert "warning" not in finished.err + glassgrad("resume", "run", "--steps", "14").err

    client = MlflowClient(store.local_uri())
    (run,) = client.search_runs([client.get_experiment_by_name("lm").experiment_id])
    assert run.info.status == "FINISHED" and run.data.params["model.width"] == "32"
    assert run.info.run_name == "lm run" and "run_dir" not in run.data.params
    tags, origin = run.data.tags, RunFolder("run").read_origin()
    assert tags["mlflow.source.git.commit"] == head and tags["data.digest"] == origin["data_digest"]
    assert [used.dataset.name for used in client.get_run(run.info.run_id).inputs.dataset_inputs] == [
        "text.txt"
    ]
    assert tags["version.numpy"] == np.__version__ and tags["hardware.system"]
    assert not any("example.invalid" in value for value in tags.values())
    table = client.load_table(run.info.experiment_id, "samples.json", [run.info.run_id])
    assert table.to_dict("records") == RunFolder("run").samples.rows()
    for key in ("train_loss", "val_loss", "lr", "grad_norm", "tokens_per_second"):
        copied = sorted(
            (metric.step, metric.value) for metric in client.get_metric_history(run.info.run_id, key)
        )
        assert copied == [(row["step"], row[key]) for row in RunFolder("run").metrics.rows() if key in row]
    assert run.data.metrics["step_ms"] == json.loads(Path("run/result.json").read_bytes())["step_ms"]
    artifacts = Path(url2pathname(urlparse(run.info.artifact_uri).path))
    assert {path.name for path in artifacts.iterdir()} == {
        "config.yaml",
        "report.html",
        "result.json",
        "samples.json",
        "loss.png",
    }
    assert not any(b"s3cr3t-value" in path.read_bytes() for path in Path().rglob("*") if path.is_file())


@pytest.mark.slow
def test_runs_are_still_mirrored_after_their_experiment_is_deleted(glassgrad, tiny_lm):
    from mlflow import MlflowClient

    glassgrad(*tiny_lm, "train.steps=1", "run_dir=old")
    client = MlflowClient(store.local_uri())
    client.delete_experiment(client.get_experiment_by_name("lm").experiment_id)
    assert "warning" not in glassgrad(*tiny_lm, "train.steps=1", "run_dir=new").err
    (run,) = client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
    assert run.info.run_name == "lm new"


@pytest.fixture
def failing_server():
    class Fails(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            self.send_error(500)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Fails) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("sweep", "result"), [([], "run"), pytest.param(["-m", "seed=0,1"], "run/1", marks=pytest.mark.slow)]
)
def test_a_failing_server_costs_one_warning_that_holds_no_password(
    sweep, result, glassgrad, tiny_lm, failing_server, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{failing_server.server_port}")
    finished = glassgrad(*tiny_lm, *sweep, "train.steps=2", "run_dir=run")
    assert failing_server.asked and finished.err.count("warning") == 1
    assert "hunter2" not in finished.err + finished.out
    assert Path(result, "result.json").exists() and not store.DATABASE.exists()


def test_a_slow_mirror_is_given_up(glassgrad, tiny_lm, monkeypatch):
    monkeypatch.setattr(tracker, "PATIENCE_SECONDS", 0)
    assert glassgrad(*tiny_lm, "train.steps=1", "run_dir=run").err.count("it was not done") == 1


def test_telemetry_is_off_by_default(monkeypatch):
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    assert store.environment()["MLFLOW_DISABLE_TELEMETRY"] == "true"


def test_the_dashboard_is_for_loopback_only(glassgrad, monkeypatch):
    assert "train first" in glassgrad("ui", check=False).error
    store.DATABASE.parent.mkdir()
    store.DATABASE.touch()
    started = []
    monkeypatch.setattr(os, "execve", lambda _, command, environment: started.append((command, environment)))
    glassgrad("ui")
    ((command, environment),) = started
    assert command[command.index("--host") + 1] == "127.0.0.1"
    assert environment["MLFLOW_BACKEND_STORE_URI"] == store.local_uri()


def test_only_a_finished_run_is_registered_and_only_under_a_plain_name(glassgrad, train, tiny_lm):
    train(*tiny_lm, "train.steps=1")
    assert "cannot name a model" in glassgrad("register", "run", "--name", "it's/mine", check=False).error
    Path("run/result.json").unlink()
    assert "glassgrad resume run" in glassgrad("register", "run", check=False).error


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def mlflow_server(*words, port):
    command = [sys.executable, "-m", "mlflow", *words, "--host", "127.0.0.1", "--port", str(port)]
    environment = store.environment() | {
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"],  # for uvicorn
    }
    with subprocess.Popen([*command, "--workers", "1"], env=environment, process_group=0) as server:
        try:
            for _ in range(1200):
                with contextlib.suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                assert server.poll() is None
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def ask(address, request):
    headers = {"Content-Type": "application/json"}
    with urlopen(Request(f"{address}/invocations", json.dumps(request).encode(), headers)) as answer:
        return json.load(answer)["predictions"]


@pytest.mark.slow
def test_a_translator_goes_through_a_tracking_server_to_being_served(
    glassgrad, spawn, tiny_translator, monkeypatch
):
    from mlflow import MlflowClient

    port = free_port()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    trained = glassgrad(*tiny_translator, "train.steps=150", "run_dir=run")
    assert trained.err.count("MLflow's copy is incomplete") == 1, "the server is not up yet"
    refused = spawn("register", "run").communicate()[1]
    assert refused.startswith("error: MLflow did not take the model") and refused.count("\n") == 1

    with mlflow_server("server", "--backend-store-uri", "sqlite:///server.db", port=port) as address:
        assert "MLflow" not in glassgrad("resume", "run").err
        client = MlflowClient(address)
        (run,) = client.search_runs([client.get_experiment_by_name("transformer").experiment_id])
        assert len(client.get_metric_history(run.info.run_id, "lr")) == 15
        assert "report.html" in [file.path for file in client.list_artifacts(run.info.run_id)]

        out, err = spawn("register", "run", "--name", "en-fr").communicate()
        assert out == "models:/en-fr/1\n" and "warning" not in err, err
        assert client.get_model_version("en-fr", "1").run_id == run.info.run_id
        assert not list(Path().rglob("*.pkl")) and not store.DATABASE.exists()

        sentences, model = ["I am cold.", "", "Where is the café?"], gg.load("run")
        assert model.translate(sentences)[0]
        serve = "models", "serve", "-m", out.strip(), "--env-manager", "local"
        with mlflow_server(*serve, port=free_port()) as served:
            assert ask(served, {"inputs": sentences}) == model.translate(sentences)
            assert ask(served, {"inputs": sentences, "params": {"beam": 3}}) == model.translate(sentences, 3)


@pytest.mark.slow
def test_a_language_model_is_registered_in_the_local_store(train, spawn, tiny_lm, monkeypatch):
    import mlflow

    train(*tiny_lm, "train.steps=20")
    out, err = spawn("register", "run").communicate()
    assert out == "models:/lm/1\n", err
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store.local_uri())
    answers = mlflow.pyfunc.load_model(out.strip()).predict(["3 times"], {"tokens": 5, "temperature": 0.0})
    assert answers == gg.load("run").generate(["3 times"], 5, temperature=0)
    assert not Path("mlflow.db").exists()


@pytest.mark.slow
def test_an_exported_classifier_is_served_without_its_run(train, spawn):
    train("model=mlp", "train.epochs=2")
    assert spawn("export", "run", "out", "--format", "mlflow").communicate() == ("out\n", "")
    picture = Image.new("L", (40, 40), 255)
    picture.paste(0, (18, 5, 22, 35))
    picture.save("one.png")
    expected = gg.load("run").classify("one.png")._asdict()
    Path("run").rename("elsewhere")
    with mlflow_server("models", "serve", "-m", "out", "--env-manager", "local", port=free_port()) as served:
        rows = [{"picture": base64.b64encode(Path("one.png").read_bytes()).decode()}]
        assert ask(served, {"dataframe_records": rows}) == [pytest.approx(expected)]
