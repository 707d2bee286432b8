"""Ways in which gradients go wrong without anyone noticing, and the memory that graphs hold."""

import gc
import math
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glassgrad as gg
from glassgrad import nn

F = nn.functional


@pytest.fixture(params=["eager", "compiled"])
def mode(request, backend):
    return gg.compile if request.param == "compiled" else lambda function: function


def leaf(*values):
    return gg.tensor(list(values), gg.float32, requires_grad=True)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.parametrize(
    "look_up",
    [lambda w, ids: w[ids], lambda w, ids: F.embedding(ids, w), lambda w, ids: w.gather(0, ids[:, None])],
)
def test_a_repeated_index_keeps_every_gradient(mode, look_up):
    table = leaf([1], [2], [3])
    mode(lambda ids: look_up(table, ids).sum().backward())(gg.tensor([0, 0, 0, 2]))
    assert table.grad.tolist() == [[3], [0], [1]]


def test_ten_thousand_equal_ids(mode):
    table = nn.Embedding(3, 64)
    mode(lambda ids: table(ids).sum().backward())(np.ones(10_000, np.int64))
    assert_array_equal(table.weight.grad, np.repeat([[0], [10_000], [0]], 64, axis=1))


def test_a_value_used_twice(mode):
    x = leaf(3)
    mode(lambda: ((x + x) * x).backward())()
    assert x.grad.item() == 12


def test_tied_weights_get_the_sum(mode, torch):
    embedding, head, ids = nn.Embedding(5, 4), nn.Linear(4, 5, bias=False), np.array([1, 1, 3])
    head.weight = embedding.weight
    model = nn.Sequential(embedding, head)
    assert list(model.state_dict()) == ["0.weight"]
    mode(lambda ids: F.cross_entropy(model(ids), ids).backward())(ids)
    weight = torch.tensor(head.weight.numpy(), requires_grad=True)
    torch.nn.functional.cross_entropy(weight[ids] @ weight.T, torch.tensor(ids)).backward()
    assert_allclose(head.weight.grad, weight.grad, atol=1e-5)


def test_a_second_backward_is_an_error_unless_the_graph_was_kept(mode):
    x = leaf(3)

    def twice(retain_graph):
        y = x * x
        y.backward(retain_graph=retain_graph)
        y.backward()

    mode(twice)(True)
    assert x.grad.item() == 12
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        mode(twice)(False)


def test_backward_through_a_shared_part_that_was_freed_changes_no_gradient():
    x, w = leaf(3), leaf(1)
    shared = x * x
    (shared + 1).backward()
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        (shared + w).backward()
    assert x.grad.item() == 6 and w.grad is None


def test_second_derivatives_are_refused():
    x = leaf(3)
    with pytest.raises(NotImplementedError, match="second derivatives"):
        (x * x).backward(create_graph=True)
    (x * x).backward()
    with pytest.raises(RuntimeError, match="second derivatives"):
        x.grad.backward()


def test_backward_uses_the_values_that_forward_saw(mode):
    x = leaf(3)

    def step():
        y = x.reshape(1, 1) * x
        x.assign(100)
        y.backward()

    mode(step)()
    assert (x.item(), x.grad.item()) == (100, 6)


def test_a_gradient_that_was_read_does_not_change_later(mode):
    x = leaf(3)
    step = mode(lambda: (x * x).backward())
    step()
    first = x.grad
    step()
    assert (first.item(), x.grad.item()) == (6, 12)


def test_no_grad_and_detach_cut_the_graph(mode):
    x = leaf(3)

    def step():
        with gg.no_grad():
            constant = x * x
        (constant * x + x.detach() * x).backward()

    mode(step)()
    assert x.grad.item() == 12


def test_an_op_without_a_rule_or_with_a_misshapen_one_is_an_error():
    class Opaque(gg.Op, register=False):
        def forward(self, x):
            return x * 2

    class Misshapen(Opaque, register=False):
        def backward(self, grad, out, x):
            return grad[:1]

    with pytest.raises(NotImplementedError, match=r"opaque at .*test_gradients.py:\d+ has no gradient rule"):
        Opaque()(leaf(1, 2)).sum().backward()
    with pytest.raises(gg.ShapeError, match=r"misshapen.backward.*float32\[1\] for an input float32\[2\]"):
        Misshapen()(leaf(1, 2)).sum().backward()


# Masks


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_a_fully_masked_row_has_no_probability_and_finite_gradients(mode, name):
    x, mask = gg.tensor(normal(2, 5), requires_grad=True), gg.tensor([[0.0], [-math.inf]])

    def step():
        result = getattr(x + mask, name)(-1)
        result = result if name == "softmax" else result.exp()
        result.square().sum().backward()
        return result

    assert not mode(step)().numpy()[1].any()
    assert x.grad.numpy()[0].all() and not x.grad.numpy()[1].any()


def test_a_query_with_no_keys_gives_zeros_and_finite_gradients(mode):
    q, k, v = (gg.tensor(normal(2, 3, 2, 8, seed=seed), requires_grad=True) for seed in range(3))

    def step(lengths):
        mixed = F.attention(q, k, v, nn.Span.lengths(lengths))
        mixed.sum().backward()
        return mixed

    for result in (mode(step)(np.array([2, 0])), q.grad, k.grad, v.grad):
        assert np.isfinite(result.numpy()).all()
        assert result.numpy()[0].any() and not result.numpy()[1].any()


def test_masked_targets_count_for_nothing_whatever_their_logits(mode):
    values = normal(4, 5)
    values[1], values[2] = math.nan, -math.inf
    logits, alone = gg.tensor(values, requires_grad=True), gg.tensor(values[::3], requires_grad=True)

    def step(logits, target, mask):
        loss = F.cross_entropy(logits, target, mask=mask, label_smoothing=0.1)
        loss.backward()
        return loss

    loss = mode(step)(logits, np.array([1, 999, -100, 4]), np.array([1, 0, 1, 1]))
    assert_allclose(loss, step(alone, [1, 4], None), rtol=1e-6)
    assert_allclose(logits.grad[::3], alone.grad, atol=1e-7)
    assert not logits.grad.numpy()[1:3].any()
    assert mode(step)(logits, np.array([1, 1, 1, 1]), np.array([0, 0, 0, 0])).item() == 0


def test_accumulated_batches_equal_one_large_batch(mode):
    model = nn.Sequential(nn.Embedding(7, 8), nn.Linear(8, 7))
    ids = np.random.default_rng(0).integers(7, size=(4, 31))
    mask = np.arange(30) < np.array([[2], [3], [9], [30]])

    @mode
    def accumulate(ids, mask):
        (F.cross_entropy(model(ids[:, :-1]), ids[:, 1:], mask=mask, reduction="sum") / 44).backward()

    grads = []
    for parts in (1, 2, 4):
        model.zero_grad()
        for batch in zip(np.split(ids, parts), np.split(mask, parts)):
            accumulate(*batch)
        grads.append(np.concatenate([p.grad.numpy() for p in model.parameters()], axis=None))
    assert_allclose(grads[1:], [grads[0]] * 2, atol=1e-6)


def test_padding_does_not_change_attention(mode):
    attention, x = nn.MultiheadAttention(16, 2), normal(2, 9, 16)
    run = mode(lambda x, lengths: attention(x, span=nn.Span.lengths(lengths)))
    assert_allclose(run(x, np.array([4, 9]))[:1, :4], attention(x[:1, :4]), atol=1e-6)


@pytest.mark.parametrize("pieces", [[12], [1] * 12, [5, 7]])
def test_cached_attention_keeps_its_place(mode, pieces):
    attention, x = nn.MultiheadAttention(16, 2), gg.tensor(normal(2, 12, 16))
    step = mode(lambda x, stop, cache: attention(x, span=nn.Span(0, stop), cache=cache))
    cache = nn.KVCache.empty(2, 12, 2, 8)
    found = [step(*piece, cache) for piece in zip(x.split(pieces, 1), gg.arange(1, 13).split(pieces))]
    assert_allclose(gg.cat(found, 1), attention(x, span=nn.Span.causal(12)), atol=1e-6)
    with pytest.raises(IndexError):
        step(x[:, :1], gg.tensor([13]), cache)


# Memory


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def test_a_dropped_graph_frees_itself_without_the_collector(backend, no_collector):
    model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4))
    hidden = model(normal(3, 4))
    loss, memory = hidden.square().sum(), weakref.ref(hidden.array)
    del hidden
    assert memory() is not None
    del loss
    assert memory() is None


def test_backward_frees_the_graph_of_a_loss_that_is_kept(backend, no_collector):
    hidden = leaf(1, 2).tanh()
    loss, memory = hidden.square().sum(), weakref.ref(hidden.array)
    del hidden
    loss.backward()
    assert memory() is None


def test_a_dropped_model_frees_itself_without_the_collector(backend, no_collector):
    model = nn.Sequential(nn.Linear(4, 4))
    optimizer = gg.optim.AdamW(model.parameters())
    model(normal(3, 4)).sum().backward()
    optimizer.step()
    weight = weakref.ref(model[0].weight)
    del model, optimizer
    assert weight() is None


def test_a_deep_graph_overflows_no_stack():
    with gg.use_backend("numpy"):
        x = leaf(1)
        for differentiate in (False, True):
            y = x
            for _ in range(5000):
                y = y + x
            if differentiate:
                y.backward()
    assert x.grad.item() == 5001
