"""Our commands' jobs as a user of PyTorch, transformers or CTranslate2 would write them.

    python benchmarks/peer_commands.py FUNCTION ARGUMENT...

The whole process is timed, so each function imports only what it needs.
"""

import math
import sys
from pathlib import Path


def read_lines(file: str) -> list[str]:
    """The lines of a file."""
    return Path(file).read_text("utf-8").splitlines()


def translate(folder: str, file: str, beam: str) -> None:
    """Print a translation of each line."""
    from transformers_peer import Translator

    print(*Translator(folder).translate(read_lines(file), int(beam), max_tokens=20), sep="\n")


def generate(folder: str, prompt: str, tokens: str) -> None:
    """Print a sampled continuation."""
    from transformers_peer import Generator

    print(*Generator(folder).generate([prompt], int(tokens)))


def generate_int8(folder: str, prompt: str, tokens: str) -> None:
    """The same, from a folder that `export_int8` wrote. Its tokenizer needs no transformers."""
    sys.modules.update(torch=None, transformers=None)  # type: ignore[call-overload]  # for converting only
    import ctranslate2
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    options = {"min_length": int(tokens), "max_length": int(tokens), "include_prompt_in_result": False}
    generator = ctranslate2.Generator(folder)
    (result,) = generator.generate_batch([tokenizer.encode(prompt).tokens], sampling_topk=0, **options)
    print(prompt + tokenizer.decode(result.sequences_ids[0]))


def bleu(folder: str, file: str) -> None:
    """Print the loss, BLEU and chrF of translating each line to itself."""
    import sacrebleu
    import torch
    from transformers_peer import Translator

    translator, lines, total, count = Translator(folder), read_lines(file), 0.0, 0
    with torch.no_grad():
        for _, batch in translator.batches(lines, text_target=lines):
            batch.labels[batch.labels == translator.tokenizer.pad_token_id] = -100
            targets = (batch.labels >= 0).sum().item()
            total, count = total + translator.model(**batch).loss.item() * targets, count + targets
    found = translator.translate(lines)
    print(total / count, sacrebleu.corpus_bleu(found, [lines]), sacrebleu.corpus_chrf(found, [lines]))


def perplexity(folder: str, file: str) -> None:
    """Print it, over windows as long as the context."""
    import torch
    from transformers_peer import Generator

    peer, total = Generator(folder), 0.0
    ids = torch.tensor(peer.tokenizer.encode(Path(file).read_text("utf-8")))
    context = peer.model.config.n_positions
    with torch.no_grad():
        for inputs, targets in zip(ids[:-1].split(context), ids[1:].split(context)):
            logits = peer.model(inputs[None], use_cache=False).logits[0]
            total += torch.nn.functional.cross_entropy(logits, targets, reduction="sum").item()
    print(math.exp(total / (len(ids) - 1)))


def profile(folder: str) -> None:
    """Print each op's time and memory in one training step, on 8 examples of 32 tokens."""
    import torch
    import transformers

    model = getattr(transformers, transformers.AutoConfig.from_pretrained(folder).architectures[0])
    model = model.from_pretrained(folder).train()
    optimizer, ids = torch.optim.AdamW(model.parameters(), fused=True), torch.randint(1000, (8, 32))

    def step() -> None:
        optimizer.zero_grad()
        model(ids, labels=ids, use_cache=False).loss.backward()
        optimizer.step()

    step()  # the first allocates the optimiser's state
    with torch.profiler.profile(profile_memory=True) as profiler:
        step()
    print(profiler.key_averages().table(sort_by="self_cpu_time_total"))


def export(folder: str, out: str) -> None:
    """Load a model and its tokenizer, and save them."""
    from transformers_peer import Generator

    peer = Generator(folder)
    peer.model.save_pretrained(out)
    peer.tokenizer.save_pretrained(out)


def export_int8(folder: str, out: str, tokenizer_file: str) -> None:
    """What `ct2-transformers-converter` does."""
    import ctranslate2

    converter = ctranslate2.converters.TransformersConverter(folder, copy_files=[tokenizer_file])
    converter.convert(out, quantization="int8", force=True)


def gradcheck(name: str, inputs: str) -> None:
    """Check a function of `torch.nn.functional` against finite differences."""
    import torch

    tensors = [torch.randn(2, 2, 5, 4, dtype=torch.float64, requires_grad=True) for _ in range(int(inputs))]
    print(torch.autograd.gradcheck(getattr(torch.nn.functional, name), tensors))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
