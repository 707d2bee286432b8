"""Time each feature from Python beside transformers, then each command as a whole process.

    python benchmarks/features.py

Every feature gets a small and a large input. Needs the `benchmarks` extra, and Tiny Shakespeare.
"""

import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from timing import figure, machine, table, turn_about

import glassgrad as gg
from glassgrad.experiments.data.public import fetch
from glassgrad.plugins.backends.cpu.host import usable_cores
from glassgrad.plugins.models.transformer import Transformer

GPT2 = "openai-community/gpt2"
Call = Callable[[], object]
Rivals = Iterator[tuple[str, Call, Call]]  # a feature, ours and theirs


def language_model(text: str, folder: Path) -> Rivals:
    """GPT-2 124M."""
    ours, theirs = gg.load(GPT2), transformers.AutoModelForCausalLM.from_pretrained(GPT2).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        GPT2, pad_token="<|endoftext|>", padding_side="left"
    )
    yield "save", partial(ours.save, folder / "ours"), partial(theirs.save_pretrained, folder / "theirs")

    tokenizer.save_pretrained(folder / "theirs")

    def their_first_token() -> None:  # they map the file, and read it only when it is used
        transformers.AutoTokenizer.from_pretrained(folder / "theirs")
        transformers.AutoModelForCausalLM.from_pretrained(folder / "theirs")(torch.tensor([[0]]))

    yield "load, and one token", lambda: gg.load(folder / "ours").generate("A", 1), their_first_token
    for size, part in {"a line": text[:70], "1 MB": text[:1_000_000]}.items():
        yield f"tokenise {size}", partial(ours.tokenizer.encode, part), partial(tokenizer.encode, part)

    ids, loss = ours.tokenizer.encode(text[:20_000]), gg.compile(ours.loss)
    for rows, length in ((1, 37), (3, 1000)):
        windows = [ids[row * length : (row + 1) * length] for row in range(rows)]
        scoring = partial(theirs, torch.tensor(windows), labels=torch.tensor(windows), use_cache=False)
        yield f"score {rows} x {length}", partial(loss, ours.batch(windows)), scoring
        yield f"score {rows} x {length}, eager", partial(ours.loss, ours.batch(windows)), scoring

    for rows in (3, 16):
        prompts = [line for line in text.splitlines() if line][:rows]
        options = {"min_new_tokens": 24, "max_new_tokens": 24, "do_sample": True, "top_k": 40}
        inputs = tokenizer(prompts, padding=True, return_tensors="pt")
        yield (
            f"sample 24 tokens for {rows} prompts",
            partial(ours.generate, prompts, 24, top_k=40, stop_at_end=False),
            partial(theirs.generate, **inputs, **options, pad_token_id=0),
        )


def translator(text: str, run: Path) -> Rivals:
    """Random weights never end a sentence, so both sides write the same number of tokens."""
    tokenizer = gg.load(run).source_tokenizer
    sizes = {"width": 200, "heads": 5, "hidden": 600, "encoder_blocks": 3, "decoder_blocks": 3}
    ours = Transformer.for_tokenizers(tokenizer, tokenizer, **sizes, share_embeddings="all").eval()
    halves = {"layers": 3, "attention_heads": 5, "ffn_dim": 600}
    config: dict[str, Any] = {f"{x}_{key}": n for x in ("encoder", "decoder") for key, n in halves.items()}
    config |= {"vocab_size": tokenizer.size, "d_model": 200, "pad_token_id": 0, "decoder_start_token_id": 0}
    theirs = transformers.MarianMTModel(transformers.MarianConfig(**config)).eval()
    for count, beam in ((1, 1), (1, 5), (100, 1), (100, 5)):
        lines = [line for line in text.splitlines() if line][:count]
        ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(tokenizer.encode(x)) for x in lines], True)
        lengths = {"min_new_tokens": 20, "max_new_tokens": 20}
        yield (
            f"translate {count}, beam {beam}",
            partial(ours.translate, lines, beam, max_tokens=20),
            partial(theirs.generate, ids, attention_mask=ids != 0, num_beams=beam, **lengths),
        )


def command_seconds(command: str, folder: Path) -> float:
    """Of the second run, when kernels are cached. OUT stands for a new folder."""
    for _ in range(2):
        words = [tempfile.mkdtemp(dir=folder) if word == "OUT" else word for word in command.split()]
        start = time.perf_counter()
        program = [sys.executable, str(Path(__file__).parents[1] / "run.py"), *words]
        subprocess.run(program, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


COMMANDS = [
    "--help",
    "plugins",
    "translate run 1.txt",
    "translate run 2000.txt --beam 5",
    "evaluate run",
    "inspect run --actions --memory --profile",
    "export run OUT --quantize int8",
    "check gelu",
    "check transformer",
    f"generate {GPT2} --prompt Hello --tokens 1",
    f"generate {GPT2} --prompt Hello --tokens 1 --quantize int8",
    f"evaluate {GPT2} --data 2000.txt",
    f"export {GPT2} OUT --format hf",
]


def main() -> None:
    """Print both tables."""
    torch.set_num_threads(usable_cores())
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    text = fetch("tinyshakespeare", "input.txt").read_text("utf-8")
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad(), gg.no_grad():
        folder, features = Path(scratch), [["ms", "transformers", "glassgrad", "gain"]]
        command_seconds("model=transformer tracking=none", folder)
        next((folder / "runs").iterdir()).rename(folder / "run")
        warnings.simplefilter("ignore")  # random weights' translations are cut short
        for rivals in (language_model(text, folder), translator(text, folder / "run")):
            for name, ours, theirs in rivals:
                ours(), theirs()
                taken = turn_about({"theirs": theirs, "ours": ours}, rounds=3, seconds=0.2).values()
                slow, fast = taken
                features.append([name, figure(1e3 * slow), figure(1e3 * fast), f"{slow / fast:.1f}x"])
        for count in (1, 2000):
            (folder / f"{count}.txt").write_text("\n".join(text.splitlines()[:count]), "utf-8")
        commands = [[f"`{command}`", figure(command_seconds(command, folder))] for command in COMMANDS]
    print(machine(), table(features), table([["`glassgrad`", "seconds"], *commands]), sep="\n\n")


if __name__ == "__main__":
    main()
