"""Time each command as a whole process, on a small and a large input, beside a peer's program for the job.

    python benchmarks/commands.py [WORD...] [--rounds N]

With words, only the commands that hold one of them. Needs the `benchmarks` extra, and Tiny Shakespeare.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import peer_commands
import subjects
from PIL import Image, ImageDraw
from timing import figure, machine, table, turn_about

import glassgrad as gg
from glassgrad.plugins.backends.cpu.host import usable_cores
from glassgrad.plugins.models.mlp import MLP

GLASSGRAD = [sys.executable, str(Path(__file__).parents[1] / "run.py")]
PEER = [sys.executable, peer_commands.__file__]
TRANSFORMERS = [sys.executable, "-m", "transformers.cli.transformers"]

# Ours; then the peer's name, and its function in peer_commands.py with the arguments. N.txt has N lines.
COMMANDS = [
    ("--help", "transformers", "--help"),
    ("plugins", "", ""),
    ("translate translator 1.txt --max-tokens 20", "transformers", "translate marian 1.txt 1"),
    ("translate translator 300.txt --max-tokens 20 --beam 5", "transformers", "translate marian 300.txt 5"),
    ("generate gpt2 --prompt Hello --tokens 1", "transformers", "generate gpt2 Hello 1"),
    ("generate gpt2 --prompt Hello --tokens 150 --ignore-end", "transformers", "generate gpt2 Hello 150"),
    ("generate int8 --prompt Hello --tokens 1", "CTranslate2", "generate_int8 ct2 Hello 1"),
    ("generate int8 --prompt Hello --tokens 150 --ignore-end", "CTranslate2", "generate_int8 ct2 Hello 150"),
    ("classify mlp digit.png", "", ""),
    ("evaluate translator --source 50.txt --target 50.txt", "transformers", "bleu marian 50.txt"),
    ("evaluate gpt2 --data 300.txt", "transformers", "perplexity gpt2 300.txt"),
    ("inspect translator --memory --profile", "torch.profiler", "profile marian"),
    ("inspect gpt2 --memory --profile", "torch.profiler", "profile gpt2"),
    ("export translator OUT --quantize int8", "CTranslate2", "export_int8 marian OUT source.spm"),
    ("export gpt2 OUT --quantize int8", "CTranslate2", "export_int8 gpt2 OUT tokenizer.json"),
    ("export gpt2 OUT --format hf", "transformers", "export gpt2 OUT"),
    ("check gelu", "gradcheck", "gradcheck gelu 1"),
    ("check attention", "gradcheck", "gradcheck scaled_dot_product_attention 3"),
    ("check transformer", "", ""),
]


def prepare(folder: Path) -> None:
    """Write the models and the files that the commands name."""
    subjects.save_translators(folder)
    subjects.save_gpt2(folder)
    gg.load(folder / "gpt2").quantize("int8").save(folder / "int8")
    peer_commands.export_int8(str(folder / "gpt2"), str(folder / "ct2"), "tokenizer.json")
    MLP(MLP.Config()).save(folder / "mlp")
    picture = Image.new("L", (300, 400), "white")
    ImageDraw.Draw(picture).ellipse((80, 80, 220, 320), outline="black", width=25)
    picture.save(folder / "digit.png")
    for count in (1, 50, 300):
        (folder / f"{count}.txt").write_text("\n".join(subjects.lines(count)), "utf-8")


def run(program: list[str], arguments: str, folder: Path) -> None:
    """Run to the end. What it wrote to OUT is only moved, as deleting it would be timed too."""
    environment = os.environ | {"OMP_NUM_THREADS": str(usable_cores())}
    done = subprocess.run([*program, *arguments.split()], cwd=folder, env=environment, capture_output=True)
    if done.returncode:
        raise SystemExit(f"{arguments} failed:\n{done.stderr.decode()}")
    if (out := folder / "OUT").exists():
        shutil.move(out, tempfile.mkdtemp(dir=folder))


def measure(ours: str, peer: str, theirs: str, folder: Path, rounds: int) -> list[str]:
    """One row of the table."""
    rivals = {"ours": partial(run, GLASSGRAD, ours, folder)}
    if peer:
        rivals["theirs"] = partial(run, TRANSFORMERS if theirs == "--help" else PEER, theirs, folder)
    rivals["ours"]()  # to cache its kernels; `prepare` has already read the peers' libraries from the disk
    taken = turn_about(rivals, rounds)
    fast, slow = taken["ours"], taken.get("theirs")
    theirs_and_gain = [figure(slow), f"{slow / fast:.1f}x"] if slow else ["", ""]
    return [f"`{ours}`", figure(fast), peer, *theirs_and_gain]


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    chosen = [command for command in COMMANDS if any(word in command[0] for word in options.words)]
    subjects.hush()
    with tempfile.TemporaryDirectory() as scratch:
        prepare(Path(scratch))
        rows = [measure(*command, Path(scratch), options.rounds) for command in chosen]
    print(f"{machine()}\n\n{table([['`glassgrad`', 'seconds', 'peer', 'its seconds', 'gain'], *rows])}")


if __name__ == "__main__":
    main()
