"""Our models' jobs in transformers, from text to text, with our arguments."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import transformers

BATCH_SIZE = 32


class Translator:
    """A MarianMT model and its tokenizer."""

    def __init__(self, folder: str | Path) -> None:
        self.model: Any = transformers.MarianMTModel.from_pretrained(folder)
        self.tokenizer = transformers.MarianTokenizer.from_pretrained(folder)

    def batches(self, lines: list[str], **targets: list[str]) -> Iterator[tuple[list[int], Any]]:
        """Line numbers and tensors. Lines of like length go together, to need little padding."""
        # The space gives a line the tokens that it has for us.
        sides = {side: [" " + line for line in texts] for side, texts in {"text": lines, **targets}.items()}
        order = sorted(range(len(lines)), key=lambda row: len(lines[row]))
        for start in range(0, len(order), BATCH_SIZE):
            rows = order[start : start + BATCH_SIZE]
            chosen = {side: [texts[row] for row in rows] for side, texts in sides.items()}
            yield rows, self.tokenizer(**chosen, padding=True, return_tensors="pt")

    def translate(self, lines: list[str], beam: int = 1, max_tokens: int | None = None) -> list[str]:
        """The default limit is ours, for the longest line of a batch."""
        found: dict[int, str] = {}
        for rows, batch in self.batches(lines):
            tokens = max_tokens or 2 * (batch.input_ids.shape[1] - 1) + 16
            ids = self.model.generate(**batch, num_beams=beam, min_new_tokens=tokens, max_new_tokens=tokens)
            found.update(zip(rows, self.tokenizer.batch_decode(ids, skip_special_tokens=True)))
        return [found[row] for row in range(len(lines))]


class Generator:
    """A GPT-2 model and its tokenizer."""

    def __init__(self, folder: str | Path) -> None:
        self.model: Any = transformers.AutoModelForCausalLM.from_pretrained(folder)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder, pad_token="<|endoftext|>", padding_side="left"
        )

    def generate(
        self, prompts: list[str], tokens: int, temperature: float = 1.0, top_k: int = 0
    ) -> list[str]:
        """Exactly so many tokens after each prompt."""
        batch = self.tokenizer(prompts, padding=True, return_tensors="pt")
        sampling = {"do_sample": True, "temperature": temperature, "top_k": top_k} if temperature else {}
        lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens}
        ids = self.model.generate(**batch, **sampling, **lengths, pad_token_id=self.tokenizer.pad_token_id)
        return self.tokenizer.batch_decode(ids, skip_special_tokens=True)
