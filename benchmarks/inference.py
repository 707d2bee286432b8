"""Time GPT-2 124M beside transformers, CTranslate2 and, if its programs are on PATH, llama.cpp.

    python benchmarks/inference.py

Decoding is greedy. Needs the `benchmarks` extra, and Tiny Shakespeare for the perplexity of the
quantised models.
"""

import json
import math
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import ctranslate2
import gguf
import numpy as np
import torch
import transformers
from steps import settings_of
from timing import figure, machine, table, turn_about

import glassgrad as gg
from glassgrad.experiments.runs import set_up
from glassgrad.plugins.backends.cpu.host import usable_cores

NAME = "openai-community/gpt2"
WORD, WORD_ID, ROUNDS = " the", 262, 3  # one token
Rivals = dict[tuple[str, str], Callable[[], object]]  # by library and job


class Job(NamedTuple):
    """So many `rows` each read a `prompt` and write `tokens`."""

    weights: str
    prompt: int = 1
    tokens: int = 1
    rows: int = 1


JOBS = {
    **{weights: Job(weights, tokens=128) for weights in ("fp32", "int8", "int4")},
    **{f"prompt, {weights}": Job(weights, prompt=512) for weights in ("fp32", "int8")},
    **{f"16 at once, {weights}": Job(weights, tokens=24, rows=16) for weights in ("fp32", "int8")},
}


def ours(models: dict[str, Any]) -> Rivals:
    """Through `generate`, so tokenising and sampling are timed too."""
    options = {"temperature": 0, "stop_at_end": False}
    return {
        ("glassgrad", name): partial(models[weights].generate, [WORD * prompt] * rows, tokens, **options)
        for name, (weights, prompt, tokens, rows) in JOBS.items()
    }


def with_transformers(model: Any) -> Rivals:
    """With its KV cache and fused attention."""

    def generate(job: Job) -> Callable[[], object]:
        ids = torch.full((job.rows, job.prompt), WORD_ID)
        lengths = {"min_new_tokens": job.tokens, "max_new_tokens": job.tokens}
        return partial(model.generate, ids, attention_mask=torch.ones_like(ids), pad_token_id=0, **lengths)

    return {("transformers", name): generate(job) for name, job in JOBS.items() if job.weights == "fp32"}


def with_ctranslate2(folder: Path) -> Rivals:
    """Converted by its own converter."""
    path = ctranslate2.converters.TransformersConverter(NAME).convert(str(folder / "ctranslate2"))
    generators = {
        weights: ctranslate2.Generator(path, compute_type=kind, intra_threads=usable_cores())
        for weights, kind in {"fp32": "float32", "int8": "int8"}.items()
    }

    def generate(job: Job) -> Callable[[], object]:
        options = {"min_length": job.tokens, "max_length": job.tokens, "include_prompt_in_result": False}
        return partial(generators[job.weights].generate_batch, [["Ġthe"] * job.prompt] * job.rows, **options)

    return {("CTranslate2", name): generate(job) for name, job in JOBS.items() if job.weights in generators}


def write_gguf(model: Any, folder: Path) -> None:
    """llama.cpp's files: F32, and its own Q8_0 and Q4_0 of that."""
    config, writer = model.config, gguf.GGUFWriter(folder / "fp32.gguf", "gpt2")
    writer.add_block_count(config.n_layer)
    writer.add_context_length(config.n_positions)
    writer.add_embedding_length(config.n_embd)
    writer.add_feed_forward_length(4 * config.n_embd)
    writer.add_head_count(config.n_head)
    writer.add_layer_norm_eps(config.layer_norm_epsilon)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config.n_layer)
    for name, weight in model.named_parameters():
        values = weight.detach().numpy()
        stored = np.ascontiguousarray(values.T if ".c_" in name else values)
        writer.add_tensor(str(names.get_name(name, try_suffixes=(".weight", ".bias"))), stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    for job, kind in {"int8": "Q8_0", "int4": "Q4_0"}.items():
        command = ["llama-quantize", str(folder / "fp32.gguf"), str(folder / f"{job}.gguf"), kind]
        subprocess.run(command, check=True, capture_output=True)


def llama_seconds(folder: Path, job: Job) -> float:
    """By its own benchmark, which leaves sampling out, with flash attention on or off as is faster."""
    file, sizes = job.weights, (job.prompt, 0) if job.prompt > 1 else (0, job.tokens)
    flags = f"-p {sizes[0]} -n {sizes[1]} -t {usable_cores()} -fa 0,1 -r 1 -o json".split()
    run = subprocess.run(
        ["llama-bench", "-m", folder / f"{file}.gguf", *flags], check=True, capture_output=True
    )
    return min(row["avg_ns"] for row in json.loads(run.stdout)) / 1e9


def perplexities(models: dict[str, Any]) -> dict[str, float]:
    """On 32 windows of 256 tokens from Tiny Shakespeare's validation split."""
    _, _, splits = set_up(settings_of("gpt2 data.context=256"))
    batches = [splits.validation.batch(np.arange(start, start + 4)) for start in range(0, 32, 4)]
    with gg.no_grad():
        losses = {job: gg.compile(model.loss) for job, model in models.items()}
        return {job: math.exp(np.mean([loss(x).item() for x in batches])) for job, loss in losses.items()}


def memory_speed() -> float:
    """Bytes a second that the cores can read: the best of a sum and a product, by us and by PyTorch."""
    theirs = torch.ones(2**17, 1024)
    mine = gg.tensor(theirs.numpy())
    reads: dict[str, Callable[[], object]] = {"sum": mine.sum, "product": lambda: mine[:1] @ mine.T}
    reads |= {"their sum": theirs.sum, "their product": lambda: theirs @ theirs[0]}
    return theirs.nbytes / min(turn_about(reads, rounds=1, seconds=0.3).values())


def main() -> None:
    """Print the table."""
    torch.set_num_threads(usable_cores())
    models = {"fp32": gg.load(NAME), **{kind: gg.load(NAME).quantize(kind) for kind in ("int8", "int4")}}
    reference = transformers.AutoModelForCausalLM.from_pretrained(NAME).eval()
    times: dict[tuple[str, str], list[float]] = {}
    bandwidths = []
    with tempfile.TemporaryDirectory() as scratch:
        rivals = with_transformers(reference) | with_ctranslate2(Path(scratch)) | ours(models)
        if has_llama := shutil.which("llama-bench"):
            write_gguf(reference, Path(scratch))
        for call in rivals.values():
            call()
        for _ in range(ROUNDS):
            taken = turn_about(rivals, rounds=1)
            bandwidths.append(memory_speed())  # in each round, as it drifts on a shared host
            for name, job in JOBS.items():
                if has_llama and job.rows == 1:
                    taken["llama.cpp", name] = llama_seconds(Path(scratch), job)
            for key, seconds in taken.items():
                times.setdefault(key, []).append(seconds)
    counts = {name: job.rows * max(job.prompt, job.tokens) for name, job in JOBS.items()}
    speeds = {key: counts[key[1]] / statistics.median(seconds) for key, seconds in times.items()}

    bandwidth, quality = statistics.median(bandwidths), perplexities(models)
    peers = list(dict.fromkeys(library for library, _ in speeds if library != "glassgrad"))
    rows = [["tokens a second", *peers, "glassgrad", "gain", "share of limit", "perplexity"]]
    for name in JOBS:
        mine, theirs = speeds["glassgrad", name], [speeds.get((peer, name), 0.0) for peer in peers]
        row = [name, *(figure(x) if x else "" for x in theirs), figure(mine)]
        if name == "int4":  # a peer's 8 bits can be quicker than its 4
            theirs += [speeds.get((peer, "int8"), 0.0) for peer in peers]
        row.append(f"{mine / max(theirs):.2f}x")
        if name in models:
            size = sum(state.numel() * state.dtype.itemsize for _, state in models[name].named_states())
            row += [
                f"{mine * size / bandwidth:.0%}",
                f"{quality[name]:.2f} ({quality[name] / quality['fp32'] - 1:+.1%})",
            ]
        rows.append(row + [""] * (len(rows[0]) - len(row)))
    print(f"{machine()}; memory read at {bandwidth / 1e9:.0f} GB/s\n\n{table(rows)}")


if __name__ == "__main__":
    main()
