"""Plugins arrive through entry points, lazily, and fail alone. Each case runs in a new process."""

import os
import subprocess
import sys
import textwrap

import pytest

import glassgrad as gg

CUBE = """
import glassgrad as gg

class Cube(gg.Op):
    examples = [gg.Example((3, 4))]

    def forward(self, x):
        return x * x * x

    def backward(self, grad, out, x):
        return grad * 3 * x * x
"""


@pytest.fixture
def install(tmp_path):
    def install(package, source, **groups):
        (tmp_path / f"{package}.py").write_text(source)
        info = tmp_path / f"{package}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text("".join(f"[glassgrad.{g}]\n{x}\n" for g, x in groups.items()))

    return install


@pytest.fixture
def run(tmp_path):
    def run(script):
        script = "import sys, glassgrad as gg\n" + textwrap.dedent(script)
        done = subprocess.run(
            [sys.executable, "-c", script],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(tmp_path)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return run


def test_a_strangers_op_loads_when_first_used_and_passes_the_checks(install, run):
    install("cubes", CUBE, ops="cube = cubes:Cube")
    assert run("""
        from glassgrad import testing
        print("cube" in gg.registry.ops, "cubes" in sys.modules)
        print(gg.nn.Activation("cube")(gg.tensor(2.0)).item())
        testing.check_op(gg.registry.ops["cube"], "cpu")
    """) == ["True False", "8.0"]


def test_a_clash_names_both_packages_and_a_broken_plugin_stops_no_other(install, run):
    install("rival", CUBE, ops="relu = rival:Cube")
    install("broken", "1 / 0", ops="odd = broken:Odd", backends="odd = broken:Odd", models="a = broken:A")
    clash, op, backend, model, result = run("""
        gg.set_backend("numpy")
        uses = [gg.ones(1).relu, lambda: gg.ops.odd(1), lambda: gg.set_backend("odd"), lambda: gg.load(".")]
        for use in uses:
            try:
                use()
            except gg.UserError as error:
                print(error)
        print((gg.ones(1) + 1).item())
    """)
    assert "'relu' is declared by both glassgrad and rival" in clash
    assert all("'odd' of broken failed to load: division by zero" in line for line in (op, backend))
    assert "holds no checkpoint" in model and result == "2.0"


def test_importing_loads_no_plugin_and_training_neither_hydra_nor_mlflow(run):
    assert run("""
        def loaded(*prefixes):
            print([name for name in sys.modules if name.startswith(prefixes)])

        loaded("glassgrad.plugins", "numba")
        model = gg.nn.Linear(2, 2)
        optimizer = gg.optim.AdamW(model.parameters())
        gg.compile(lambda x: (model(x).sum().backward(), optimizer.step()))(gg.ones(2))
        [gg.registry.models[name] for name in gg.registry.models]
        loaded("hydra", "omegaconf", "mlflow", "torch", "glassgrad.experiments")
    """) == ["[]", "[]"]


def test_a_mistyped_name_gets_suggestions():
    with pytest.raises(AttributeError, match=r"no op is named 'sofmax'; choose from: softmax"):
        gg.ops.sofmax(1)
    with pytest.raises(gg.UserError, match="choose from: numpy"):
        gg.set_backend("numpi")


def test_a_class_in_a_script_cannot_take_an_installed_name_in_silence():
    with pytest.warns(UserWarning, match="'relu' still means the op of glassgrad"):

        class Relu(gg.Op):
            def forward(self, x):
                return -x

    assert (gg.ones(1).relu().item(), Relu()(gg.ones(1)).item()) == (1, -1)
