"""Tensor's methods and subscripts against PyTorch's, and what a mistake says."""

import copy
import math
import random
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import glassgrad as gg
from glassgrad import testing

F = gg.nn.functional
X = np.random.default_rng(0).standard_normal((2, 3, 4), np.float32)
WHOLE = np.array([[3, -1, 0, 3], [2, 2, -5, 1], [0, 1, 2, 0]])

# Each is run by both libraries: `lib` is the library, `x` is X, and `n` is WHOLE.
EXPRESSIONS = """
    x.cumsum(-1); x.cumsum(1); (n > 0).cumsum(0); x.round(); (n / 2).round(); n.round(); x.int(); +x
    x.max(-x); lib.min(x, x * 2); lib.linspace(-1, 2, 7); lib.tensor([x.allclose(x + 1), x.allclose(x)])
    lib.no_grad(lambda: x * 2)() * x; lib.nn.LayerNorm([4])(x); lib.zeros(2, dtype=lib.bool)
    lib.nn.Sequential(lib.nn.Tanh(), lib.nn.ReLU())[:1](x)
    x.reshape(-1, 6); x.view(4, -1); x.flatten(); x.flatten(1); x.flatten(0, -2); x.sum().flatten()
    x.unsqueeze(-1); x[:1].squeeze(); x[:1].squeeze(1); x.permute(2, 0, -2); x.transpose(0, -1); x.mT
    x[0].t(); x[:, :1].expand(5, -1, 3, -1); x[0].expand_as(x); x.flatten().view_as(x)
    x.contiguous().clone().cpu(); x.repeat(2, 1, 2, 3); x.repeat_interleave(2, 1); x.repeat_interleave(3, -1)
    x.flip(0, 2); x.unbind(1); x.split(3, -1); x.split([1, 0, 2], 1); x.chunk(2, 1); x.chunk(9)
    x[:0].split(2); x[:1].unbind(); lib.cat([x, x[:, :1]], 1); lib.cat([x[0], n], -1); lib.stack([x, -x], -1)
    lib.stack([x.sum(), x.mean()]); x.index_select(2, n[2]); x.gather(2, n.abs()[None] % 4)
    x.index_add(1, n[2], x[:, :1].expand(2, 4, 4)); x.index_copy(-1, n[2, :3], x[..., 1:] * 2); x.tril()
    x.triu(1); x.tril(-1); (n > 0).tril(); x.sum(); x.sum(1); x.sum((0, 2), keepdim=True); x.sum().sum(0)
    x[:0].sum(0); n.sum(0); (n > 0).sum(); x.mean(); x.mean(-1, True); x.var(); x.var(1, unbiased=False)
    x.var(-1, False, True); x.std(0, correction=0); x.amax((0, 1)); x.amin(-1); x.max(); x.min(); x.max(1)
    x.min(-1, keepdim=True); n.max(1); x.floor().amax(2); x.argmax(); x.argmax(keepdim=True); x.argmin(1)
    n.argmin(0); n.argmax(1); x.sum().argmax(0); (n > 2).any(); (n > -5).all(1); n.any(0); x.logsumexp((0, 1))
    x.softmax(1); x.log_softmax(0); x.norm(); x.norm(dim=1, keepdim=True); (x * 0).norm(); x.sum(np.int64(1))
    x.dim() * x.size(-1) * x.numel() + n; x + n; n + 1; n + 0.5; n / 2; n // 2; n % 3; -7 % (n + 9); 2 - x
    2 / x; x.detach() // 0.3; x % 0.7; (n > 0) + 1; (n > 0) * x; (n > 0) * 1.5; x ** 2; x ** 3; x ** 0
    x ** -2; x.abs() ** 0.5; 2 ** x; n ** 2; n ** 7; abs(-x); x.add(1).sub(2).mul(3).div(4); x.maximum(x[0])
    x.minimum(x * 0); n.sqrt().isnan(); n.exp(); n.sign(); x < n; x >= 0; 0 < x; n == 2; n != n[0]; n.eq(0)
    (n > 0) & (n < 3); (n > 2) | (n < 0); ~(n > 0); n ^ 1; n >> 1; x.clamp(-0.5, 0.5); x.clamp(min=0)
    n.clamp(max=1); x.clamp(1, -1); x.floor().clamp(0, 1) * x; x.masked_fill(n > 1, -math.inf)
    n.masked_fill(n < 0, 7); lib.where(x > 0, x, 0.0); lib.where(n > 0, 1, 2); (1 / n).isfinite()
    (1 / n).isinf(); n.isfinite(); (n > 0).isfinite(); (x * 3).long(); n.float(); n.bool(); n.type_as(x)
    x.to(lib.int32); x @ x.mT; x @ x[0, 0]; x[0, 0] @ x.mT; x[0, 0] @ x[0, 1]; lib.matmul(x, x[0].T)
    lib.zeros(2, 3); lib.ones((2,), dtype=lib.long); lib.full((2,), 7); lib.full((2,), 1.5); lib.eye(3)
    lib.zeros_like(n); lib.full_like(x, 2); lib.arange(5); lib.arange(7, 1, -2); lib.arange(0, 1, 0.25)
    lib.tensor(1); lib.tensor([1.0, 2]); lib.tensor([[True]]); lib.tensor([]); lib.tanh(x); lib.sum(x, 1)
    x[1]; x[-1, 2]; x[..., 0]; x[:, None, 1:]; x[1, ..., None]; x[:, ::2, 1:9]; x[:, 2:1]; x[()]
    x.sum()[None]; x[[1, 1, 0]]; x[:, n[2]]; x[..., n % 4 - 4]; x[n[2, 0]]; x[:, n[2, 1] :]; x[[0, 1], [2, 0]]
    x[[]]; x[:, n[2, :, None], n[2]]; x[1, :, [0, 3]]; x[lib.arange(2), -1]; x[np.int64(1), np.array([2, 2])]
    x[x > 0]; x[:, n > 0]; x[x > 99]; x[..., n[2] > 0]; x[[True, False]]; x[0, n[:, 0] > 0, 1:]; list(x)
    F.leaky_relu(x, 0.2); F.gelu(x, approximate='tanh'); F.one_hot(n[2], 5); F.layer_norm(x, (4,))
    F.layer_norm(x, [4], x[0, 0], x[1, 1], 0.1); F.rms_norm(x, (4,), x[0, 0], 0.1)
    F.linear(x, x[0], x[1, :, 0]); F.mse_loss(x[0], x[1]); F.mse_loss(x[0], x[1], reduction='sum')
    F.dropout(x, 0.5, training=False); F.binary_cross_entropy_with_logits(x[0] * 90, x[1].sigmoid())
    F.nll_loss(x[0].T, n[2], ignore_index=1); F.cross_entropy(x[0].T, n[2])
    F.cross_entropy(x[0].T, n[2], ignore_index=0, label_smoothing=0.2)
    F.cross_entropy(x[0].T, n[2], reduction='none'); F.scaled_dot_product_attention(x, -x, x, is_causal=True)
    F.scaled_dot_product_attention(x, x, x, n[:, :3] > 1)
    F.scaled_dot_product_attention(x, x, x, x[..., 1:], scale=2)
"""


def same_as_pytorch(torch, function):
    """`function(lib, x)` has the same values, dtypes and gradient in both libraries."""
    with gg.use_backend("numpy"):
        ours, theirs = gg.tensor(X, requires_grad=True), torch.tensor(X, requires_grad=True)
        pairs = zip(gg.op.as_tuple(function(gg, ours)), gg.op.as_tuple(function(torch, theirs)), strict=True)
    for place, (found, expected) in enumerate(pairs):
        assert f"torch.{found.dtype}" == str(expected.dtype)
        testing.assert_close(found, expected.detach(), 1e-5)
        if expected.requires_grad:
            weights = testing.output_weights(found.shape, place)
            found.backward(weights, retain_graph=True)
            expected.backward(torch.tensor(weights), retain_graph=True)
    assert (ours.grad is None) == (theirs.grad is None)
    if theirs.grad is not None:
        testing.assert_close(ours.grad, theirs.grad, 1e-5, "the gradient")


@pytest.mark.parametrize("expression", re.split(r"\s*[;\n]\s*", EXPRESSIONS.strip()))
def test_expression_means_what_it_does_in_pytorch(expression, torch):
    def function(lib, x):
        names = {"lib": lib, "F": lib.nn.functional, "x": x, "n": lib.tensor(WHOLE), "np": np, "math": math}
        return eval(expression, names)

    same_as_pytorch(torch, function)


def test_random_subscripts_equal_pytorchs_or_are_refused(torch):
    choose, agreed = random.Random(0), 0
    parts = [0, -1, 2, 3, None, ..., slice(None), slice(1, None), slice(None, -1, 2), slice(5, 9)]
    parts += [np.array(ids) for ids in ([1, 0], [[-1], [0]], [1], [0, 2], [-4, 0])]
    for _ in range(600):
        key = tuple(choose.choices(parts, k=choose.randint(1, 4)))
        try:
            same_as_pytorch(torch, lambda lib, x, key=key: x[key])
            agreed += 1
        except IndexError as error:
            assert "test_tensors.py" in str(error)
            if "neighbouring" not in str(error):
                with pytest.raises(IndexError):
                    X[key]
        except gg.ShapeError:
            with pytest.raises(IndexError, match="broadcast"):
                X[key]
    assert agreed > 250


def test_python_protocols(backend):
    x, loss = gg.tensor(X), gg.tensor(0.12345)
    assert (f"{loss:.2f}", float(gg.tensor([2])), len(x), [10, 20][gg.tensor(1)]) == ("0.12", 2.0, 2, 20)
    assert x not in (None, "auto") and "0.1235" in f"{loss}"
    assert_array_equal(copy.deepcopy(x), X)
    assert isinstance(X * x, gg.Tensor) and isinstance(np.float32(2) * x, gg.Tensor)
    assert F.dropout(X).shape == X.shape
    assert gg.tensor([loss, loss]).shape == (2,)


def test_a_tensor_shares_no_memory_with_the_caller(backend):
    values = np.ones(3, np.float32)
    x, state = gg.tensor(values), gg.State(values)
    values[0] = x.numpy()[1] = state.numpy()[2] = 9
    assert x.tolist() == state.tolist() == [1, 1, 1]


def test_marking_a_tensor_does_not_mark_its_equals():
    gg.zeros(()).requires_grad = True
    assert not (gg.ones(2) * 0).requires_grad


def test_float64_is_kept_by_the_reference_alone(backend):
    assert gg.tensor(np.ones(2)).dtype == (gg.float64 if backend.name == "numpy" else gg.float32)
    assert gg.tensor(np.ones(2, np.uint8)).dtype == gg.int64


def test_ops_follow_their_inputs_backend():
    with gg.use_backend("numpy"):
        x = gg.tensor(np.ones((1, 4, 1, 4)), requires_grad=True)
    results = [
        F.dropout(x),
        F.attention(x, x, x, dropout=0.5),
        x.tril(),
        x[:, [0], [0]],
        x.argmax(),
        x.flip(1),
    ]
    assert {y.backend.name for y in results} == {"numpy"}
    copied = gg.nn.Parameter(x)
    copied.sum().backward()
    assert copied.grad.dtype == gg.float64
    with pytest.raises(gg.UserError, match="mixes backends numpy and cpu"):
        x.float() + gg.ones(4)


MISTAKES = {
    "x + x[0].T": "add(float32[2, 3, 4], float32[4, 3])",
    "x @ x": "matmul(float32[2, 3, 4], float32[2, 3, 4])",
    "x @ x.mT.long()": "matmul(float32[2, 3, 4], int64[2, 4, 3])",
    "x & x": "bitwise_and(float32[2, 3, 4], float32[2, 3, 4])",
    "x.reshape(5, -1)": "reshape(float32[2, 3, 4])",
    "x.sum(3)": "sum(float32[2, 3, 4])",
    "x.permute(0, 0, 1)": "permute(float32[2, 3, 4])",
    "x.expand(2, 6, 4)": "expand(float32[2, 3, 4])",
    "x.flatten(2, 1)": "flatten(float32[2, 3, 4])",
    "x.split([3, -1])": "split(float32[2, 3, 4])",
    "x.split(0)": "split(float32[2, 3, 4])",
    "x[:0].amax()": "amax(float32[0, 3, 4])",
    "gg.zeros(-1)": "expand(float32[])",
    "x.item()": "item(float32[2, 3, 4])",
    "x[5]": "indexing float32[2, 3, 4]",
    "x[::-1]": "indexing float32[2, 3, 4]",
    "x[x]": "indexing float32[2, 3, 4]",
    "x[True]": "indexing float32[2, 3, 4]",
    "x[[True, False, False]]": "indexing float32[2, 3, 4]",
    "gg.cat([x, x[0]])": "cat(float32[2, 3, 4], float32[3, 4])",
    "gg.where(x, x, 0)": "where(float32[2, 3, 4], float32[2, 3, 4], float32[])",
    "linear(x)": "linear(float32[2, 3, 4], float32[6, 5], float32[6])",
    "F.embedding(x, x[0])": "embedding(float32[2, 3, 4], float32[3, 4])",
    "F.layer_norm(x, (3, 4))": "layer_norm(float32[2, 3, 4])",
    "F.cross_entropy(x, [1, 2])": "cross_entropy(float32[2, 3, 4], int64[2], float32[2])",
    "F.mse_loss(x[0, :, :1], x[0, :, 0])": "mse_loss(float32[3, 1], float32[3])",
    "F.attention(x, x, x)": "attention(float32[2, 3, 4], ",
    "(x * linear.bias[0]).backward()": "backward(float32[2, 3, 4])",
    "linear.bias.assign(x)": "assign",
}


@pytest.mark.parametrize("mistake", MISTAKES)
@pytest.mark.parametrize("compiled", [False, True])
def test_a_mistake_names_the_op_the_shapes_and_the_line(backend, compiled, mistake):
    names = {"gg": gg, "F": F, "linear": gg.nn.Linear(5, 6)}
    function = eval(compile(f"\n\nlambda x: {mistake}", "mine.py", "eval"), names)
    with pytest.raises((gg.ShapeError, IndexError)) as caught:
        (gg.compile(function) if compiled else function)(gg.tensor(X))
    message = str(caught.value)
    assert message.startswith(MISTAKES[mistake]) and " at mine.py:3: " in message and "\n" not in message


@pytest.mark.parametrize(
    "function",
    [
        lambda x, ids: x[ids],
        lambda x, ids: x[ids * 0, ids],
        lambda x, ids: F.embedding(ids, x),
        lambda x, ids: x.gather(1, ids[:, None]),
        lambda x, ids: x[:2, :1].flatten() * F.cross_entropy(x[:2], ids),
        lambda x, ids: x.index_add(0, ids, x[:2]),
        lambda x, ids: x.index_copy(0, ids, x[:2]),
    ],
)
@pytest.mark.parametrize("bad", [3, -4, 2**40])
def test_a_position_out_of_range_is_an_error_that_gives_it(backend, function, bad):
    x, ids = gg.ones(3, 3), gg.tensor([0, bad])
    with pytest.raises(IndexError, match=rf"test_tensors.py:\d+: .* {bad} is not between 0 and 2"):
        function(x, ids)
    with pytest.raises(IndexError, match=f" {bad} is not between 0 and 2"):
        gg.compile(function)(x, ids)


def test_what_pytorch_does_in_place_is_refused_or_done():
    x, weight = gg.ones(2), gg.ones(2, requires_grad=True)
    with pytest.raises(TypeError, match="tensors do not change"):
        x[0] = 1
    with pytest.raises(TypeError, match="requires_grad=True"):
        x.requires_grad_()
    with pytest.raises(RuntimeError, match="no_grad"):
        weight -= 1
    with gg.no_grad():
        weight *= 4
    weight.data -= 1
    assert weight.tolist() == [3, 3] and weight.requires_grad
    with pytest.raises(IndexError, match=r"use gg\.where"):
        gg.compile(lambda x: x[x > 0])(x)
