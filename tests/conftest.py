"""Fixtures for the whole suite. Oracles and real data are optional, except in CI."""

import importlib
import os
from pathlib import Path

import pytest

import glassgrad as gg

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["MLFLOW_MODEL_CATALOG_URI"] = ""
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ.pop("MLFLOW_TRACKING_URI", None)


def missing(reason):
    (pytest.fail if os.environ.get("GLASSGRAD_TEST_EVERYTHING") else pytest.skip)(reason)


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not os.environ.get("GLASSGRAD_TEST_EVERYTHING"):
        pytest.skip("slow: set GLASSGRAD_TEST_EVERYTHING=1")


def oracle(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        return missing(f"needs {name}: pip install -e '.[peers]'")


@pytest.fixture(scope="session")
def torch():
    return oracle("torch")


@pytest.fixture(scope="session")
def transformers(torch):
    return oracle("transformers")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("GLASSGRAD_DATA")
    if not folder:
        pytest.skip("needs the public data sets: set GLASSGRAD_DATA")
    assert Path(folder).is_dir(), f"GLASSGRAD_DATA is {folder}, which is no folder"
    return Path(folder).resolve()


@pytest.fixture(params=["numpy", "cpu"])
def backend(request):
    with gg.use_backend(request.param) as chosen:
        yield chosen
