"""The package in examples/, installed beside glassgrad's built wheel, and used through entry points alone."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
COMMAND = "from glassgrad.experiments.cli import main; main()"
SHORT = ["tracking=none", "run_dir=run", "train.eval_every=0", "sample.tokens=4", "data.path=text.txt"]


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


@pytest.fixture(scope="module")
def interpreter(tmp_path_factory):
    """The Python of a new environment with both wheels in it. It borrows their dependencies from this one."""
    folder = tmp_path_factory.mktemp("example")
    leftovers = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "runs")
    source = shutil.copytree(ROOT, folder / "source", ignore=leftovers)  # building leaves files behind
    pip("wheel", "--no-deps", "--wheel-dir", folder, source, source / "examples")
    shutil.rmtree(source)
    venv.create(folder / "venv")
    paths = sysconfig.get_paths("venv", {"base": folder / "venv", "platbase": folder / "venv"})
    python = shutil.which("python", path=paths["scripts"])
    pip("--python", python, "install", "--no-index", "--no-deps", *folder.glob("*.whl"))
    Path(paths["purelib"], "dependencies.pth").write_text(str(Path(np.__file__).parents[1]), encoding="utf-8")
    return python


@pytest.fixture
def python(interpreter):
    Path("text.txt").write_text("the quick brown fox jumps over the lazy dog. " * 40, encoding="utf-8")

    def run(code, *arguments):
        command = [interpreter, "-I", "-c", code, *arguments]
        finished = subprocess.run(command, capture_output=True, encoding="utf-8")
        assert finished.returncode == 0, finished.stderr
        return finished.stdout

    return run


def test_nothing_comes_from_the_checkout(python, interpreter):
    code = "import glassgrad.conf, glassgrad_example as x; print(glassgrad.conf.__file__); print(x.__file__)"
    inside = [Path(file).is_relative_to(Path(interpreter).parents[1]) for file in python(code).splitlines()]
    assert inside == [True, True]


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
    assert text == "the quick brown fox jumps\n" and Path("run/report.html").exists()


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
