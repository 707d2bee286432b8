"""The pages print what they say, and the reference of ops is current."""

import doctest
import re
import subprocess
import sys
from pathlib import Path

import pytest

from glassgrad.plugins.inspection.reference import reference_page

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("name", ["tutorial.md", "plugins.md", "inspecting.md"])
def test_the_examples_print_what_is_shown(name):
    page = (DOCS / name).read_text("utf-8")
    cells = re.findall(r"```python\n(.*?)```(?:\s*```text\n(.*?)```)?", page, re.DOTALL)
    Path("page.py").write_text("".join(f"{code}print('\\0')\n" for code, _ in cells), encoding="utf-8")
    finished = subprocess.run([sys.executable, "-Xutf8", "page.py"], capture_output=True, encoding="utf-8")
    assert finished.returncode == 0, finished.stderr
    assert len(cells) >= 4
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    for (_, shown), printed in zip(cells, finished.stdout.split("\0\n")[:-1], strict=True):
        assert doctest.OutputChecker().check_output(shown, printed, flags), printed


def test_the_reference_of_ops_is_current():
    remedy = "run: python -m glassgrad.plugins.inspection.reference > docs/ops.md"
    assert (DOCS / "ops.md").read_text("utf-8") == reference_page(), remedy
