"""What each token attends to, in every layer and head."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import glassgrad as gg
from glassgrad import Tensor, UserError
from glassgrad.context import context
from glassgrad.plugins.inspection.specimens import evaluating
from glassgrad.plugins.ops.attention import Attention

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_TOKENS = 64  # more cannot be labelled
MOST_PANELS, PANELS_ACROSS = 32, 4


class AttentionMap(NamedTuple):
    """One attention layer's weights, `[heads, queries, keys]`, and the tokens along each side."""

    layer: str
    weights: np.ndarray
    queries: list[str]
    keys: list[str]


def attention_maps(model: Any, text: str, target: str | None = None) -> list[AttentionMap]:
    """The maps of a language model as it reads `text`, or of a translator as it writes `target` for it.

    Without a `target`, a translator is shown its own translation, or as much of it as can be labelled.
    """
    if hasattr(model, "translate"):
        ids = _encoded(model.source_tokenizer, text)
        if target is None:
            written = model.target_tokenizer.encode(model.translate(text))[:MOST_TOKENS]
        else:
            written = _encoded(model.target_tokenizer, target, least=0)
        source = _labels(model.source_tokenizer, [*ids, model.source_tokenizer.end_id])
        output = _labels(model.target_tokenizer, [model.target_tokenizer.begin_id, *written])
        argument = model.batch([ids], [written])
    elif hasattr(model, "generate"):
        if target is not None:
            raise UserError("only a translator takes a target sentence")
        ids = _encoded(model.tokenizer, text)
        source = output = _labels(model.tokenizer, ids)
        argument = np.array([ids])
    else:
        raise UserError(f"a {type(model).__name__} reads no text, so it has no attention maps")

    with evaluating(model), gg.no_grad():
        layers = gg.compile(_weights)(model, argument)
    if not layers:
        raise UserError(f"this {type(model).__name__} never calls the attention op")
    maps = []
    for path, cross, weights in layers:
        queries = source if path.startswith("encoder") else output
        keys = source if cross else queries
        maps.append(AttentionMap(path, weights.numpy()[0, :, : len(queries), : len(keys)], queries, keys))
    return maps


def _weights(model: Any, argument: Any) -> list[tuple[str, bool, Tensor]]:
    """Kernels never store the weights, so make them again from the inputs of each attention in the queue."""
    model(argument)
    assert context.trace
    found = []
    for action in list(context.trace.actions):
        if isinstance(action.op, Attention):
            q, k, _, start, stop = action.inputs[:5]
            cross = getattr(action.origin.module, "cross", False) is True
            found.append((action.origin.path, cross, action.op.scores(q, k, start, stop).softmax(-1)))
    return found


def _encoded(tokenizer: Any, text: str, least: int = 1) -> list[int]:
    ids = tokenizer.encode(text)
    if not least <= len(ids) <= MOST_TOKENS:
        raise UserError(
            f"attention maps take {least} to {MOST_TOKENS} tokens, and {text[:40]!r} has {len(ids)}"
        )
    return ids


def _labels(tokenizer: Any, ids: Sequence[int]) -> list[str]:
    tokens = ("".join(c if c.isprintable() else repr(c)[1:-1] for c in tokenizer.token(x)) for x in ids)
    return [token.strip() or "␣" for token in tokens]


def draw_attention(maps: Sequence[AttentionMap]) -> Figure:
    """A panel for each head of each map or, where those would be too many, for the mean of a map's heads."""
    from matplotlib.figure import Figure

    if len(maps) == 1 or sum(len(each.weights) for each in maps) <= MOST_PANELS:
        panels = [
            (each, f"head {head}", weights) for each in maps for head, weights in enumerate(each.weights)
        ]
    else:
        panels = [(each, f"mean of {len(each.weights)} heads", each.weights.mean(0)) for each in maps]
    across = min(PANELS_ACROSS, len(panels))
    side = 1.9 + 0.13 * max(max(weights.shape) for _, _, weights in panels)
    down = math.ceil(len(panels) / across)
    figure = Figure(figsize=(side * across + 1, side * down + 0.4), layout="constrained")
    for place, (each, title, weights) in enumerate(panels, 1):
        axes = figure.add_subplot(down, across, place)
        image = axes.imshow(weights, cmap="Blues", vmin=0, vmax=1)
        axes.set_title(f"{each.layer}\n{title}", fontsize=9, parse_math=False)
        turn = 90 if max(map(len, each.keys)) > 1 else 0
        axes.set_xticks(range(len(each.keys)), each.keys, rotation=turn, fontsize=8, parse_math=False)
        axes.set_yticks(range(len(each.queries)), each.queries, fontsize=8, parse_math=False)
    figure.suptitle("Each row is a token, and shows where it looks", fontsize=11)
    figure.colorbar(image, ax=figure.axes, shrink=min(0.8, 1.5 / down), fraction=0.02, label="weight")
    return figure
