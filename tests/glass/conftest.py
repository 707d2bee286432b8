"""The command in this process, and a registry that forgets what a test defines."""

import shutil

import pytest
from conftest import missing

from glassgrad.experiments.cli import main
from glassgrad.plugins.checks.inventory import REGISTRIES


@pytest.fixture(autouse=True)
def in_scratch_folder_with_own_registries(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for registry in REGISTRIES.values():
        installed = {name: x for name, x in registry._loaded.items() if name in registry.entries().names}
        monkeypatch.setattr(registry, "_loaded", installed)


@pytest.fixture
def dot():
    return shutil.which("dot") or missing("needs Graphviz's dot")


@pytest.fixture
def glassgrad(capsys):
    """Returns stdout; or stderr, for a command that is to be refused."""

    def run(*arguments, status=0, refused=False):
        found = 0
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            found = stop.code
        out, err = capsys.readouterr()
        assert found == (status or refused), err or out
        assert not refused or err.splitlines()[-1].startswith("error: ")
        return err if refused else out

    return run
