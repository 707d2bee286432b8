"""The package in examples/, installed by pip beside glassgrad, and used through its entry points alone."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
COMMAND = "from glassgrad.experiments.cli import main; main()"
SHORT = ["tracking=none", "run_dir=run", "train.eval_every=0", "sample.tokens=4", "data.path=text.txt"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    source = shutil.copytree(EXAMPLES, folder / "source")  # building leaves files behind
    install = [
        "install",
        "--quiet",
        "--no-index",
        "--no-build-isolation",
        "--target",
        folder / "site",
        source,
    ]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    return folder / "site"


@pytest.fixture
def python(site):
    Path("text.txt").write_text("the quick brown fox jumps over the lazy dog. " * 40, encoding="utf-8")

    def run(code, *arguments, status=0, also=()):
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [site, *also]))}
        command = [sys.executable, "-c", code, *arguments]
        finished = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8")
        assert finished.returncode == status, finished.stdout + finished.stderr
        return finished.stdout

    return run


def test_it_is_listed_and_passes_its_checks(python):
    expected = {("op", "mish"), ("kernel", "cpu.softmax"), ("model", "ngram"), ("backend", "nanguard")}
    listed = json.loads(python(COMMAND, "plugins", "--json"))
    assert {(x["kind"], x["name"]) for x in listed if x["package"] == "glassgrad-example"} == expected
    findings = json.loads(
        python(COMMAND, "check", "glassgrad-example", "--backend=numpy", "--backend=cpu", "--json")
    )
    assert {(x["kind"], x["name"]) for x in findings} == expected
    assert [(x["name"], x["check"]) for x in findings if x["status"] != "passed"] == [
        ("mish", "broadcasting")
    ]


def test_its_model_trains_on_its_backend_and_generates_in_a_new_process(python):
    python(COMMAND, "model=ngram", "backend=nanguard", "train.steps=40", "train.batch_size=2", *SHORT)
    text = python(
        COMMAND, "generate", "run", "--prompt=the quick", "--tokens=16", "--temperature=0", "--backend=numpy"
    )
    assert text == "the quick brown fox jumps\n"


def test_a_config_key_makes_its_op_a_built_in_models_activation(python):
    sizes = ["model.blocks=1", "model.width=16", "model.heads=2", "model.context=8", "train.steps=2"]
    python(COMMAND, "model=lm", "model.activation=mish", "backend=numpy", *sizes, *SHORT)
    recorded, run = python(COMMAND, "inspect", "run", "--actions").split("== as run")
    assert "mish.backward" in recorded and "mish" not in run
    assert any("fused[" in line and "exp add log tanh mul" in line for line in run.splitlines())


def test_its_op_is_pytorchs_and_its_kernel_is_used(python, torch):
    code = """
import numpy as np, glassgrad as gg
from glassgrad.plugins import inspection
x = gg.tensor([-100.0, -2.0, 0.5, 100.0], requires_grad=True)
(y := gg.ops.mish(x)).sum().backward()
print([y.tolist(), x.grad.tolist()])
plan = gg.compile(lambda x: x.softmax(-1)).plan(np.ones((2, 3), np.float32))
assert len(plan.actions) == 1 and "in_a_row" in inspection.kernel_source(plan, 0)
"""
    x = torch.tensor([-100.0, -2.0, 0.5, 100.0], requires_grad=True)
    (y := torch.nn.functional.mish(x)).sum().backward()
    torch.testing.assert_close(torch.tensor(json.loads(python(code))), torch.stack([y.detach(), x.grad]))


def test_its_backend_names_where_a_nan_began(python):
    code = """
import glassgrad as gg
gg.set_backend("nanguard")
try:
    gg.compile(lambda x: (x - 2).log().exp())(gg.ones(3))
except gg.UserError as error:
    print(error)
"""
    assert python(code) == "log made a NaN in the top level, at <string>:5\n"


def test_a_broken_package_is_reported_and_stops_nothing_else(python):
    (info := Path("broken/broken-1.0.dist-info")).mkdir(parents=True)
    (info / "METADATA").write_text("Name: broken\nVersion: 1.0\n", encoding="utf-8")
    points = "[glassgrad.ops]\nlost = nowhere:Lost\nmish = nowhere:Mish\n[glassgrad.kernels]\ncpu.relu = nowhere:R\n"
    (info / "entry_points.txt").write_text(points, encoding="utf-8")
    listing = python(COMMAND, "plugins", also=["broken"])
    assert "lost: broken" in listing and "both broken and glassgrad-example" in listing
    findings = json.loads(
        python(COMMAND, "check", "lost", "relu", "--backend=cpu", "--json", status=1, also=["broken"])
    )
    assert [x["name"] for x in findings if x["status"] == "failed"] == ["lost"]
