"""The first time that a GPU backend meets a device, it must give the reference's answers.

The trial is a few steps of a tiny Transformer block, which reach every kind of kernel. There are four,
with different inputs: the first has a plan of its own, and a backend may run the next directly, record the
third, and replay the last.
"""

import hashlib
import inspect
import logging
from contextlib import suppress
from pathlib import Path

import numpy as np

import glassgrad as gg
from glassgrad import Backend, Tensor, UserError, nn, ops, testing
from glassgrad.context import scope
from glassgrad.plugins.caches import cache_folder

_VOCABULARY, _WIDTH, _HEADS, _BATCH, _LENGTH = 67, 64, 2, 2, 72
_SHAPES = {
    "table": (_VOCABULARY, _WIDTH),
    "gain": (_WIDTH,),
    "weight": (3 * _WIDTH, _WIDTH),
    "bias": (3 * _WIDTH,),
}


def trial(backend: str | Backend) -> dict[str, np.ndarray]:
    """Results, gradients and state, by name. It draws nothing from glassgrad's own random numbers."""
    rng = np.random.default_rng(0)
    with scope(trace=None, grad_enabled=True), gg.use_backend(backend):
        weights = {
            name: nn.Parameter(rng.normal(0, 0.3, shape), np.float32) for name, shape in _SHAPES.items()
        }
        table, gain, weight, bias = weights.values()
        cache = nn.KVCache.empty(_BATCH, _LENGTH, _HEADS, _WIDTH // _HEADS)

        @gg.compile
        def step(ids: Tensor, targets: Tensor, key: Tensor) -> dict[str, Tensor]:
            x, stop = ops.embedding(ids, table), gg.arange(_LENGTH).unsqueeze(0) + 1
            projected = ops.linear(ops.layer_norm(x, gain), weight, bias)
            q, k, v = projected.reshape(_BATCH, _LENGTH, 3 * _HEADS, -1).chunk(3, dim=2)
            mixed = ops.attention(q, k, v, stop - 40, stop, key, key, scale=0.2, dropout=0.25)
            logits = ops.linear(x + ops.gelu(mixed.reshape(x.shape)), table)
            loss = nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())
            loss.backward()
            with gg.no_grad():
                cache.write(stop - 1, nn.KeysAndValues(k, v))
                decoded = ops.attention(q[:, :1], *cache, 0, _LENGTH, scale=0.2)
                batched = x @ x.mT
            return {"loss": loss.detach(), "logits": logits.detach(), "decoded": decoded, "batched": batched}

        steps = [
            step(*rng.integers(_VOCABULARY, size=(2, _BATCH, _LENGTH)), np.array(key)) for key in range(4)
        ]
        results = {
            f"output {name!r} of step {number}": x
            for number, outputs in enumerate(steps, 1)
            for name, x in outputs.items()
        }
        results |= {f"gradient of the {name}": p.grad for name, p in weights.items() if p.grad is not None}
        return {name: x.numpy() for name, x in results.items()}


def compare(backend: Backend, device: str, tolerance: float) -> None:
    """Raise unless the backend's trial agrees with the reference's."""
    found = trial(backend)
    for name, expected in trial(testing.REFERENCE).items():
        error = np.linalg.norm(found[name] - expected) / np.linalg.norm(expected)
        if not error <= tolerance:
            raise UserError(
                f"backend {backend.name} fails its self-check on {device}: the {name} is off by {error:.2g} "
                f"of its size, where {tolerance:g} is allowed. Choose backend cpu, and report this"
            )


def once(backend: Backend, device: str, tolerance: float) -> None:
    """`compare`, unless this code has already passed on a device of this description."""
    folder = Path(inspect.getfile(type(backend))).parent
    sources = sorted(file for file in folder.rglob("*") if file.suffix in (".py", ".cuh"))
    digest = hashlib.sha256(device.encode() + b"".join(file.read_bytes() for file in sources)).hexdigest()
    passed = cache_folder() / "checked" / f"{backend.name}-{digest[:24]}"
    if not passed.exists():
        logging.getLogger("glassgrad").info(
            "Checking backend %s on %s; later runs skip this.", backend.name, device
        )
        compare(backend, device, tolerance)
        with suppress(OSError):  # with a read-only home, each process checks for itself
            passed.parent.mkdir(parents=True, exist_ok=True)
            passed.write_text(device + "\n", encoding="utf-8")
