"""The tutorial prints what it says, and the reference of ops is current."""

import doctest
import re
import subprocess
import sys
from pathlib import Path

from glassgrad.plugins.inspection.reference import reference_page

DOCS = Path(__file__).parents[2] / "docs"


def test_the_tutorial():
    page = (DOCS / "tutorial.md").read_text("utf-8")
    cells = re.findall(r"```python\n(.*?)```(?:\s*```text\n(.*?)```)?", page, re.DOTALL)
    Path("tutorial.py").write_text("".join(f"{code}print('\\0')\n" for code, _ in cells), encoding="utf-8")
    finished = subprocess.run([sys.executable, "tutorial.py"], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    assert len(cells) >= 10
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    for (_, shown), printed in zip(cells, finished.stdout.split("\0\n")[:-1], strict=True):
        assert doctest.OutputChecker().check_output(shown, printed, flags), printed


def test_the_reference_of_ops_is_current():
    remedy = "run: python -m glassgrad.plugins.inspection.reference > docs/ops.md"
    assert (DOCS / "ops.md").read_text("utf-8") == reference_page(), remedy
