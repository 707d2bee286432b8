"""What a run leaves to look at: report.html, and the figures of watched layers."""

import base64
import json
import math
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import missing

from glassgrad.experiments import report
from glassgrad.experiments.run_folder import RunFolder

TINY = ["model=lm", "model.blocks=1", "model.width=16", "model.heads=2", "model.context=8", "backend=numpy"]
SHORT = ["data.path=text.txt", "train.steps=4", "train.log_every=2", "train.batch_size=2", "sample.tokens=2"]


@pytest.fixture
def train(glassgrad):
    Path("text.txt").write_text("<script>alert(1)</script> & so on. " * 8, encoding="utf-8")
    return lambda *arguments, **options: glassgrad(*TINY, *SHORT, *arguments, **options)


def test_the_report_stands_alone_and_text_stays_text(train):
    train("run_dir=run", "tracking=none", "sample.prompt=<script>", "watch=[decoder.norm]")
    page = Path("run/report.html").read_text("utf-8")
    assert "<script" not in page and "&lt;script&gt;" in page and "href" not in page
    pictures = [source.split("base64,") for source in re.findall(r'src="([^"]*)"', page)]
    assert [kind for kind, _ in pictures] == ["data:image/svg+xml;"] * 4
    drawn = b"".join(base64.b64decode(content) for _, content in pictures).decode()
    assert all(label in drawn for label in ("validation", "grad_norm", "decoder.norm", "least possible"))
    loss = json.loads(Path("run/result.json").read_bytes())["val_loss"]
    assert f"<th>val_loss</th><td>{loss:.5g}</td>" in page and "width: 16" in page
    assert "<th>decoder.norm/gradient</th>" in page


@pytest.mark.slow
def test_a_browser_draws_every_picture_and_runs_none_of_the_text(train):
    chromium = shutil.which("chromium") or missing("needs chromium")
    train("run_dir=run", "tracking=none", "sample.prompt=<script>alert(1)</script>", "watch=[decoder.norm]")
    probe = """<script>onload = () => document.title =
        [document.scripts.length, ...Array.from(document.images, image => image.naturalWidth > 0)]</script>"""
    page = Path("alone.html").absolute()
    page.write_text(Path("run/report.html").read_text("utf-8") + probe, encoding="utf-8")
    off = ["gpu", "quic", "background-networking", "component-update", "sync"]
    flags = ["--headless", "--no-first-run", "--user-data-dir=browser", *(f"--disable-{x}" for x in off)]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)  # or root cannot start it
    shown = subprocess.run([chromium, *flags, "--dump-dom", page.as_uri()], capture_output=True, timeout=120)
    assert b"<title>1,true,true,true,true</title>" in shown.stdout


@pytest.mark.slow
def test_watching_reaches_mlflow_and_changes_no_weight(train):
    from mlflow import MlflowClient

    from glassgrad.experiments.tracking import store

    train("run_dir=watched", "watch=[decoder.blocks.*.attention,embedding.weight]")
    train("run_dir=plain", "tracking=none")
    weights = [Path(run, "last/model.safetensors").read_bytes() for run in ("watched", "plain")]
    assert weights[0] == weights[1]
    assert not any("/" in key for row in RunFolder("plain").metrics.rows() for key in row)

    client = MlflowClient(store.local_uri())
    (run,) = client.search_runs([client.get_experiment_by_name("lm").experiment_id])
    assert len([key for key in run.data.metrics if "/" in key]) == 2 * 2 * 5
    history = client.get_metric_history(run.info.run_id, "decoder.blocks.0.attention/gradient/std")
    assert [metric.step for metric in history if metric.value > 0] == [2, 4]
    assert "report.html" in [artifact.path for artifact in client.list_artifacts(run.info.run_id)]


def test_a_run_that_diverges_leaves_a_report_and_the_watched_figures(train):
    train("run_dir=run", "tracking=none", "optim.lr=1e30", "watch=[decoder.norm]", refused=True)
    assert "This run failed" in Path("run/report.html").read_text("utf-8")
    assert 1e20 < RunFolder("run").metrics.rows()[-1]["decoder.norm/gradient/std"] < math.inf


def test_a_mistyped_layer_is_refused_before_the_run_folder_is_made(train):
    error = train("run_dir=run", "tracking=none", "watch=[decoder.nrom]", refused=True)
    assert "the nearest are decoder.norm" in error and not Path("run").exists()


def test_a_report_that_fails_does_not_fail_the_run(train, monkeypatch):
    monkeypatch.setattr(report, "write_report", lambda *_: 1 / 0)
    assert "val_loss" in train("run_dir=run", "tracking=none")
