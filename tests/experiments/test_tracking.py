"""MLflow mirrors the run folder, and can never hurt the run."""

import http.server
import json
import os
import threading
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import pytest

from glassgrad.experiments.run_folder import RunFolder
from glassgrad.experiments.tracking import store, tracker


def test_a_resumed_run_is_one_mlflow_run_with_no_repeats(glassgrad, tiny_lm, monkeypatch):
    from mlflow import MlflowClient

    monkeypatch.setenv("SOME_TOKEN", "s3cr3t-value")
    finished = glassgrad(*tiny_lm, "train.steps=10", "train.log_every=2", "run_dir=run")
    assert "warning" not in finished.err + glassgrad("resume", "run", "--steps", "14").err

    client = MlflowClient(store.local_uri())
    (run,) = client.search_runs([client.get_experiment_by_name("lm").experiment_id])
    assert run.info.status == "FINISHED" and run.data.params["model.width"] == "32"
    for key in ("train_loss", "val_loss", "lr", "grad_norm"):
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
        "samples.txt",
        "loss.png",
    }
    assert not any(b"s3cr3t-value" in path.read_bytes() for path in Path().rglob("*") if path.is_file())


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


def test_a_failing_server_costs_one_warning_that_holds_no_password(
    glassgrad, tiny_lm, failing_server, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{failing_server.server_port}")
    finished = glassgrad(*tiny_lm, "train.steps=2", "run_dir=run")
    assert failing_server.asked and finished.err.count("warning") == 1
    assert "hunter2" not in finished.err + finished.out
    assert Path("run/result.json").exists() and not store.DATABASE.exists()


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
