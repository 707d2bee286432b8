"""From prompts to their continuations: a KV cache that slides, sampling, and when to stop."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from glassgrad import Tensor, UserError, nn
from glassgrad.nn import functional as F
from glassgrad.plugins.models.decoding import Choice, decode, scores_of
from glassgrad.plugins.models.inference import infer
from glassgrad.plugins.models.options import check_count
from glassgrad.plugins.models.packing import bucket, pad
from glassgrad.plugins.models.sampling import Sampler
from glassgrad.plugins.models.tokenizers import Tokenizer

if TYPE_CHECKING:
    from glassgrad.plugins.models.lm import LanguageModel


@dataclass(frozen=True, kw_only=True)
class Request(Sampler):
    """How to sample, and when to stop."""

    tokens: int
    stop: str | Sequence[str] = ()
    stop_at_end: bool = True
    seed: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(0, tokens=self.tokens)
        if self.seed is not None:
            check_count(0, seed=self.seed)
        if "" in self.stop_strings:
            raise UserError("a stop string cannot be empty")

    @property
    def stop_strings(self) -> list[str]:
        """`stop` as a list."""
        return [self.stop] if isinstance(self.stop, str) else list(self.stop)


def opening(tokenizer: Tokenizer) -> list[int]:
    """What stands in for an empty prompt: GPT-2's separator of documents, else the start of a line."""
    if tokenizer.begin_id == tokenizer.end_id:
        return [tokenizer.begin_id]
    return tokenizer.encode("\n") or [tokenizer.end_id]


class Continuation:
    """The text after one prompt. Its draws depend on the seed and its `index`, not on its batch."""

    def __init__(self, tokenizer: Tokenizer, prompt: str, request: Request, index: int = 0) -> None:
        self.request, self.end_id, self.size = request, tokenizer.end_id, tokenizer.size
        prompt_ids = tokenizer.encode(prompt)
        self.ids = prompt_ids or opening(tokenizer)
        self.limit = len(self.ids) + request.tokens
        self.finished = not request.tokens
        self._rng = np.random.default_rng(None if request.seed is None else [request.seed, index])
        # A tokenizer of words drops a prompt's last space, so the next word must not bring another.
        space_dropped = prompt[-1:].isspace() and not tokenizer.piece(self.ids[-1])[-1:].isspace()
        self._stream = tokenizer.stream(after=() if space_dropped else prompt_ids)
        self._untaken = ""

    def extend(self, logits: np.ndarray) -> None:
        """Draw one more token."""
        token = self.request.draw(logits[: self.size], self.ids, self._rng)  # a model may have spare rows
        self.ids.append(token)
        self.finished = len(self.ids) == self.limit or (token == self.end_id and self.request.stop_at_end)
        self._untaken += self._stream.push(token) + (self._stream.flush() if self.finished else "")
        found = [place for stop in self.request.stop_strings if (place := self._untaken.find(stop)) >= 0]
        if found:
            self._untaken, self.finished = self._untaken[: min(found)], True

    def take(self) -> str:
        """The new text since the last call, less an ending that may yet become a stop string."""
        text, stops = self._untaken, [] if self.finished else self.request.stop_strings
        held = [size for stop in stops for size in range(1, len(stop)) if text.endswith(stop[:size])]
        cut = len(text) - max(held, default=0)
        self._untaken = text[cut:]
        return text[:cut]


class Sampling:
    """The search that extends each unfinished continuation by a random draw."""

    def __init__(self, continuations: list[Continuation]) -> None:
        self.continuations = continuations

    def choose(self, scores: np.ndarray) -> Choice | None:
        """A finished row repeats its last token, and nobody reads the result."""
        for continuation, logits in zip(self.continuations, scores):
            if not continuation.finished:
                continuation.extend(logits)
        if all(continuation.finished for continuation in self.continuations):
            return None
        return Choice(np.array([continuation.ids[-1] for continuation in self.continuations], np.int32))


def fill_caches(model: LanguageModel, ids: Tensor, caches: Sequence[nn.KVCache]) -> None:
    """Read ids [rows, T]. Nothing is returned, so most of the last block is dropped from the plan."""
    model.decode(ids, caches=caches)


def next_logits(model: LanguageModel, ids: Tensor, positions: Tensor, caches: Sequence[nn.KVCache]) -> Tensor:
    """Read one id for each row, and score what follows it: [rows, vocabulary]."""
    x = model.decode(ids.unsqueeze(1), positions.unsqueeze(1), caches)
    return F.linear(x.squeeze(1), model.output_weight())


class TextDecoder:
    """Continues a batch of prompts, each seeing up to `capacity` of its own latest tokens.

    Cached keys hold their positions, so the window cannot move without being read again. To make that
    rare, a full row drops a quarter of its tokens at once.
    """

    def __init__(self, model: LanguageModel, prompts: Sequence[list[int]], capacity: int) -> None:
        self.model, self.capacity = model, capacity
        self.windows = [ids[-capacity:] for ids in prompts]
        self.caches = model.decoder.caches(len(prompts), capacity)

    def start(self) -> np.ndarray:
        """Read the whole windows. Filler after a short one is overwritten before any token can see it."""
        if earlier := max(map(len, self.windows)) - 1:
            length = min(bucket(earlier, per_doubling=4, step=8), self.capacity)
            ids = pad((ids[:-1] for ids in self.windows), len(self.windows), length)
            infer(fill_caches, self.model, ids, self.caches)
        return self._score()

    def advance(self, choice: Choice) -> np.ndarray:
        """Append a token to each row, and score the next."""
        for window, token in zip(self.windows, choice.tokens.tolist()):
            window.append(token)
        if max(map(len, self.windows)) <= self.capacity:
            return self._score()
        kept = self.capacity - self.capacity // 4
        self.windows = [ids[-kept:] if len(ids) > self.capacity else ids for ids in self.windows]
        return self.start()

    def _score(self) -> np.ndarray:
        ids = np.array([window[-1] for window in self.windows], np.int32)
        positions = np.array([len(window) - 1 for window in self.windows], np.int32)
        return scores_of(infer(next_logits, self.model, ids, positions, self.caches))


def generate(model: LanguageModel, prompts: list[str], request: Request, batch_size: int) -> list[str]:
    """The continuation of each prompt."""
    check_count(batch_size=batch_size)
    continuations = [Continuation(model.tokenizer, text, request, row) for row, text in enumerate(prompts)]
    by_length = sorted(continuations, key=lambda continuation: len(continuation.ids))
    for start in range(0, len(prompts), batch_size):
        for _ in _extend(model, by_length[start : start + batch_size]):
            pass
    return [continuation.take() for continuation in continuations]


def stream(model: LanguageModel, prompt: str, request: Request) -> Iterator[str]:
    """The continuation of one prompt, as it comes."""
    continuation = Continuation(model.tokenizer, prompt, request)
    for _ in _extend(model, [continuation]):
        if piece := continuation.take():
            yield piece


def _extend(model: LanguageModel, continuations: list[Continuation]) -> Iterator[None]:
    longest = max(continuation.limit for continuation in continuations)
    step = max(256 // len(continuations), 32)  # spare room saves plans, but every row pays for it
    capacity = min(bucket(longest, per_doubling=1, step=step), model.config.context)
    decoder = TextDecoder(model, [continuation.ids for continuation in continuations], capacity)
    return decode(decoder, Sampling(continuations))
