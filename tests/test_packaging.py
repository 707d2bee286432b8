"""The layout of the package: imports point one way, and a wheel holds everything."""

import ast
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SETUP = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]
RUNNERS = ["glassgrad.experiments", "glassgrad.conf", "hydra", "omegaconf", "mlflow"]
PEERS = ["torch", "jax", "transformers"]
FORBIDDEN = {
    "framework": [*RUNNERS, *PEERS, "glassgrad.plugins", "numba", "llvmlite"],
    "plugins": [*RUNNERS, *PEERS],
    "experiments": PEERS,
}


def forbidden_imports(source, forbidden):
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{'.' * node.level}{node.module}.{alias.name}" for alias in node.names]
    return [name for name in names if f"{name}.".startswith((".", *(f"{top}." for top in forbidden)))]


@pytest.mark.parametrize("layer", FORBIDDEN)
def test_imports_point_one_way(layer):
    files = list((ROOT / layer).rglob("*.py"))
    found = {file: forbidden_imports(file.read_bytes(), FORBIDDEN[layer]) for file in files}
    assert files
    assert not {file: names for file, names in found.items() if names}


def test_the_engine_stands_without_the_library():
    library = ["nn", "optim", "model", "checkpoint", "array_files", "testing"]
    files = [*(ROOT / "framework").glob("*.py"), *(ROOT / "framework/passes").glob("*.py")]
    engine = [file for file in files if file.stem not in [*library, "__init__"]]
    assert len(engine) > 20
    for file in engine:
        assert not forbidden_imports(file.read_bytes(), [f"glassgrad.{name}" for name in library]), file


@pytest.mark.parametrize("layer", FORBIDDEN)
def test_every_public_class_and_function_has_a_docstring(layer):
    bare = [
        f"{file}: {node.name}"
        for file in (ROOT / layer).rglob("*.py")
        for node in ast.parse(file.read_bytes()).body
        if isinstance(node, ast.ClassDef | ast.FunctionDef)
        and not (node.name.startswith("_") or ast.get_docstring(node))
    ]
    assert not bare


@pytest.mark.parametrize(
    "source",
    ["from glassgrad import plugins", "def f():\n import mlflow.models", "from ..plugins import ops"],
)
def test_the_import_check_sees_every_form(source):
    assert forbidden_imports(source, FORBIDDEN["framework"])


def test_every_folder_is_a_listed_package():
    packages = {
        ".".join([package, *file.parent.relative_to(ROOT / folder).parts])
        for package, folder in SETUP["package-dir"].items()
        for file in (ROOT / folder).rglob("*")
        if file.suffix in (".py", ".yaml", ".tsv")
    }
    assert packages == set(SETUP["packages"])
