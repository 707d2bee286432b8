"""Time each feature from Python beside its peers, on a small and a large input.

    python benchmarks/features.py

Needs the `benchmarks` extra, and Tiny Shakespeare.
"""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import ctranslate2
import sentencepiece
import subjects
import torch
from timing import figure, machine, table, turn_about
from transformers_peer import Generator, Translator

import glassgrad as gg
from glassgrad.plugins.backends.cpu.host import usable_cores

Call = Callable[[], object]
Rivals = Iterator[tuple[str, *tuple[Call, ...]]]  # a feature; ours, transformers' and perhaps CTranslate2's


def language_model(folder: Path) -> Rivals:
    """GPT-2 124M."""
    ours, theirs, text = gg.load(subjects.GPT2), Generator(subjects.GPT2), subjects.text()
    saved, their_saved = folder / "ours", folder / "theirs"
    theirs.tokenizer.save_pretrained(their_saved)
    yield "save GPT-2", partial(ours.save, saved), partial(theirs.model.save_pretrained, their_saved)
    yield (  # both map the file, and read it only when it is used
        "load GPT-2, and one token",
        lambda: gg.load(saved).generate(["A"], 1),
        lambda: Generator(their_saved).generate(["A"], 1),
    )
    for size, part in {"a line": text[:70], "1 MB": text[:1_000_000]}.items():
        yield f"tokenise {size}", partial(ours.tokenizer.encode, part), partial(theirs.tokenizer.encode, part)

    ids, loss = ours.tokenizer.encode(text[:20_000]), gg.compile(ours.loss)
    for rows, length in ((1, 37), (3, 1000)):
        windows = [ids[row * length : (row + 1) * length] for row in range(rows)]
        scoring = partial(theirs.model, torch.tensor(windows), labels=torch.tensor(windows), use_cache=False)
        yield f"score {rows} x {length}", partial(loss, ours.batch(windows)), scoring
        yield f"score {rows} x {length}, eager", partial(ours.loss, ours.batch(windows)), scoring

    for rows in (3, 16):
        prompts = subjects.lines(rows)
        yield (
            f"sample 24 tokens for {rows} prompts",
            partial(ours.generate, prompts, 24, top_k=40, stop_at_end=False),
            partial(theirs.generate, prompts, 24, top_k=40),
        )


def translator(folder: Path) -> Rivals:
    """Both sides write 20 tokens a sentence."""
    subjects.save_translators(folder)
    ours, theirs = gg.load(folder / "translator"), Translator(folder / "marian")
    yield (
        "save the translator",
        partial(ours.save, folder / "small"),
        partial(theirs.model.save_pretrained, folder / "their small"),
    )
    yield (
        "load the translator, and one token",
        lambda: gg.load(folder / "translator").translate(["A"], max_tokens=1),
        lambda: Translator(folder / "marian").translate(["A"], max_tokens=1),
    )
    converted = ctranslate2.converters.TransformersConverter(str(folder / "marian")).convert(
        str(folder / "ct2")
    )
    engine = ctranslate2.Translator(converted, intra_threads=usable_cores())
    pieces = sentencepiece.SentencePieceProcessor(str(folder / "marian" / "source.spm"))

    def with_ctranslate2(lines: list[str], beam: int) -> list[str]:
        options = {
            "beam_size": beam,
            "max_batch_size": 32,
            "min_decoding_length": 20,
            "max_decoding_length": 20,
        }
        results = engine.translate_batch(pieces.encode(lines, out_type=str), **options)
        return pieces.decode([result.hypotheses[0] for result in results])

    for count, beam in ((1, 1), (1, 5), (100, 1), (100, 5)):
        lines = subjects.lines(count)
        yield (
            f"translate {count}, beam {beam}",
            partial(ours.translate, lines, beam, max_tokens=20),
            partial(theirs.translate, lines, beam, max_tokens=20),
            partial(with_ctranslate2, lines, beam),
        )


def main() -> None:
    """Print the table."""
    torch.set_num_threads(usable_cores())
    subjects.hush()
    rows = [["ms", "transformers", "CTranslate2", "glassgrad", "gain"]]
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad(), gg.no_grad():
        for rivals in (language_model(Path(scratch)), translator(Path(scratch))):
            for name, *calls in rivals:
                for call in calls:
                    call()
                ours, *theirs = turn_about(dict(enumerate(calls)), rounds=3, seconds=0.2).values()
                cells = [figure(1e3 * seconds) for seconds in theirs] + [""] * (2 - len(theirs))
                rows.append([name, *cells, figure(1e3 * ours), f"{min(theirs) / ours:.1f}x"])
    print(f"{machine()}\n\n{table(rows)}")


if __name__ == "__main__":
    main()
