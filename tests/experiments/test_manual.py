"""The manual's commands run, in a short form, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from PIL import Image, ImageDraw

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]
COMMAND = re.compile(r"^\s*(?:glassgrad|python run\.py) (\S.*)$", re.MULTILINE)
# These start a server, a cluster or the example package, as other tests do.
TESTED_ELSEWHERE = re.compile(r"^(ui|register|check) ?|launcher=|SWEEP|ngram|mish|--backend cuda")
SHORT = {"train.steps": 2, "train.eval_batches": 1, "sample.tokens": 2, "tracking": "none"}
MODELS = {"generate": "lm", "classify": "mlp"}


def commands(page):
    lines = COMMAND.findall(page.read_text("utf-8").replace("\\\n", ""))
    return [line for line in lines if not TESTED_ELSEWHERE.search(line)]


@pytest.fixture
def users_files(real_data):
    shutil.copytree(ROOT / "tests/stored/v1", ".", dirs_exist_ok=True)
    for folder in ("notes", "My Notes (2024)"):
        Path(folder).mkdir()
        Path(folder, "a.txt").write_text(Path("text.txt").read_text() * 5)
    rows = [line.split("\t") for line in Path("pairs.tsv").read_text("utf-8").splitlines()]
    for name, side in {"train.en": 0, "test.en": 0, "train.de": 1, "test.fr": 1}.items():
        Path(name).write_text("".join(f"{row[side]}\n" for row in rows), encoding="utf-8")
    Path("fashion-mnist").symlink_to(real_data / "mnist")
    picture = Image.new("L", (60, 60), 255)
    ImageDraw.Draw(picture).line([30, 10, 30, 50], width=5)
    picture.save("one.png")


def short_form(line):
    words = shlex.split(re.sub(r" \[.*\]", "", line), comments=True)
    if words[0].isalpha():
        model = MODELS.get(words[0], "transformer")
        stand_ins = {"MODEL": model, "RUN": model, "PATH": "pairs.tsv", "IMAGE...": "one.png"}
        return [stand_ins.get(word, word) for word in words]
    if "backend=cuda" in words:
        return [*words, "--cfg", "job"]
    kept = [re.sub(r"n_trials=\d+", "n_trials=2", word) for word in words if word.split("=")[0] not in SHORT]
    return kept + [f"{key}={value}" for key, value in SHORT.items()]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in sorted(PAGES) if commands(page)], ids=lambda page: page.name
)
def test_the_commands_run(page, users_files, glassgrad):
    for line in commands(page):
        finished = glassgrad(*short_form(line), stdin=b"I am cold.\n", check=False)
        assert finished.status == 0 and finished.out, f"{line}\n{finished.err}"


def test_the_flags_that_the_manual_names_exist(glassgrad):
    page = (ROOT / "docs/commands.md").read_text("utf-8")
    sections = re.findall(r"^## ([a-z]+)\n(.*?)(?=^## )", page, re.MULTILINE | re.DOTALL)
    assert len(sections) > 5
    for word, text in sections:
        assert set(re.findall(r"--[a-z-]+\b", text)) <= set(
            re.findall(r"--[a-z-]+", glassgrad(word, "--help").out)
        )


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings], anchor
