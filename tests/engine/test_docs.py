"""The manual's examples run, and the names that it lists exist."""

import re
from pathlib import Path

import pytest

import glassgrad as gg

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize(
    "page", ["../README.md", "python.md", "checkpoints.md", pytest.param("models.md", marks=pytest.mark.slow)]
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    monkeypatch.chdir(tmp_path)
    gg.manual_seed(0)
    exec(compile("\n".join(blocks), page, "exec"), {"__name__": "__main__"})


def test_the_listed_names_exist():
    rows = re.findall(
        r"^\| `(gg\.[\w.]+)` \| (.*) \|$", (DOCS / "python.md").read_text(encoding="utf-8"), re.M
    )
    assert rows
    for module, names in rows:
        assert set(re.findall(r"`(\w+)`", names)) <= set(dir(eval(module, {"gg": gg})))
