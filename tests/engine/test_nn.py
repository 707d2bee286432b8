"""Layers, initialisers, optimisers, clipping and schedules, against PyTorch's."""

import copy
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glassgrad as gg
from glassgrad import nn, testing
from glassgrad.optim import schedules

F = nn.functional


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def agree(torch, found, expected, parameters):
    """The outputs are equal, and so are the gradients of each pair of parameters."""
    testing.assert_close(found, expected.detach())
    weights = testing.output_weights(found.shape, 0)
    found.backward(weights)
    expected.backward(torch.tensor(weights))
    for ours, theirs in parameters:
        testing.assert_close(ours.grad, theirs.grad)


def network(nn):
    return nn.Sequential(
        nn.Embedding(7, 8), nn.LayerNorm(8), nn.Linear(8, 8), nn.GELU(), nn.RMSNorm(8, eps=1e-6), nn.SiLU(),
        nn.Sequential(nn.Linear(8, 8, bias=False), nn.Tanh(), nn.Dropout(0.5), nn.LayerNorm(8, bias=False)),
        nn.GELU("tanh"), nn.Sigmoid(), nn.Identity(), nn.Flatten(), nn.Linear(24, 5), nn.ReLU(),
    ).eval()  # fmt: skip


def test_layers_take_pytorchs_weights_and_give_its_gradients(backend, torch):
    torch.manual_seed(0)
    ours, theirs, ids = network(nn), network(torch.nn), np.array([[1, 1, 6], [0, 3, 2]])
    ours.load_state_dict(theirs.state_dict())
    assert [name for name, _ in ours.named_modules()] == [name for name, _ in theirs.named_modules()]
    found = nn.CrossEntropyLoss(label_smoothing=0.1)(ours(ids), [4, 0])
    expected = torch.nn.CrossEntropyLoss(label_smoothing=0.1)(theirs(torch.tensor(ids)), torch.tensor([4, 0]))
    agree(torch, found, expected, zip(ours.parameters(), theirs.parameters(), strict=True))


@pytest.mark.parametrize("form", ["all", "causal", "window", "lengths", "cross"])
def test_multihead_attention(backend, torch, form):
    torch.manual_seed(0)
    cross, lengths = form == "cross", np.array([5, 2])
    ours, theirs = (
        nn.MultiheadAttention(16, 2, cross=cross),
        torch.nn.MultiheadAttention(16, 2, batch_first=True),
    )
    weight, bias = theirs.in_proj_weight.detach(), torch.nn.init.normal_(theirs.in_proj_bias).detach()
    parts = [(ours.q, slice(16)), (ours.kv, slice(16, None))] if cross else [(ours.qkv, slice(None))]
    for layer, rows in parts:
        layer.load_state_dict({"weight": weight[rows], "bias": bias[rows]})
    ours.out.load_state_dict(theirs.out_proj.state_dict())
    x, memory = normal(2, 5, 16), normal(2, 7, 16, seed=1)
    ago = torch.arange(5)[:, None] - torch.arange(5)
    padding = {"key_padding_mask": torch.arange(7 if cross else 5) >= torch.tensor(lengths)[:, None]}
    span, masks = {
        "all": (None, {}),
        "causal": (nn.Span.causal(5), {"attn_mask": ago < 0}),
        "window": (nn.Span.causal(5, window=2), {"attn_mask": (ago < 0) | (ago >= 2)}),
    }.get(form, (nn.Span.lengths([5, 2]), padding))
    a, b = gg.tensor(x, requires_grad=True), torch.tensor(x, requires_grad=True)
    keys = torch.tensor(memory) if cross else b
    found = ours(a, gg.tensor(memory) if cross else None, span)
    agree(
        torch, found, theirs(b, keys, keys, **masks)[0], [(a, b), (ours.out.weight, theirs.out_proj.weight)]
    )
    testing.assert_close(gg.cat([layer.weight.grad for layer, _ in parts]), theirs.in_proj_weight.grad)


def test_feed_forward_and_the_joined_loss(backend, torch):
    ours, head, x = nn.FeedForward(8, 16, "gelu"), nn.Linear(8, 11), normal(6, 8)
    theirs = torch.nn.Sequential(
        torch.nn.Linear(8, 16), torch.nn.GELU(), torch.nn.Linear(16, 8), torch.nn.Linear(8, 11)
    )
    pairs = list(zip([*ours.parameters(), *head.parameters()], theirs.parameters(), strict=True))
    for parameter, twin in pairs:
        twin.data = torch.tensor(parameter.numpy())
    target = np.array([1, 10, -100, 0, 0, 3])
    found = F.linear_cross_entropy(ours(x), head.weight, target, head.bias, label_smoothing=0.1)
    logits = theirs(torch.tensor(x))
    agree(
        torch,
        found,
        torch.nn.functional.cross_entropy(logits, torch.tensor(target), label_smoothing=0.1),
        pairs,
    )
    with pytest.raises(NotImplementedError, match="mask"):
        F.linear_cross_entropy(ours(x), head.weight, target, mask=gg.ones(6, requires_grad=True))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("xavier_uniform_", {"gain": 2}),
        ("xavier_normal_", {}),
        ("kaiming_uniform_", {}),
        ("kaiming_uniform_", {"a": math.sqrt(5)}),
        ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "tanh"}),
        ("normal_", {"mean": 1, "std": 0.02}),
        ("uniform_", {"a": -1, "b": 3}),
        ("constant_", {"val": 3}),
    ],
)
def test_initialisers_draw_from_pytorchs_distributions(torch, name, options):
    torch.manual_seed(0), gg.manual_seed(0)
    theirs, quantiles = getattr(torch.nn.init, name)(torch.empty(200, 800), **options), [0.01, 0.3, 0.5, 0.9]
    for ours in (nn.Parameter.zeros((200, 800)), nn.Parameter(np.ones((200, 800), np.float32))):
        getattr(nn.init, name)(ours, **options)
        found, expected = (np.quantile(np.asarray(x), quantiles) for x in (ours, theirs))
        assert_allclose(found, expected, atol=0.04 * theirs.std().item())


def test_layers_start_as_pytorchs_do(torch):
    for kind in ("Linear", "Embedding"):
        ours, theirs = (getattr(lib.nn, kind)(400, 300).weight.detach().numpy() for lib in (gg, torch))
        assert_allclose(ours.std(), theirs.std(), rtol=0.02)


# Modules


def test_modules_are_found_in_lists_and_dicts_of_the_right_kind():
    model = nn.ModuleDict({"blocks": nn.ModuleList([nn.Linear(2, 2, bias=False)]), "norm": nn.RMSNorm(2)})
    model.register_buffer("count", 0)
    assert list(model.state_dict()) == ["blocks.0.weight", "norm.weight", "count"]
    assert len(list(model.parameters())) == 2 and model["blocks"][0].path == "blocks.0"
    visited = []
    model.apply(visited.append)
    assert visited == [model.blocks[0], model.blocks, model.norm, model]
    with pytest.raises(KeyError, match="train"):
        model["train"] = nn.Identity()


def test_weights_cannot_be_lost_by_accident():
    model = nn.Linear(2, 2)
    for hidden in ([nn.Linear(2, 2)], {"a": nn.Parameter([1.0])}):
        with pytest.raises(TypeError, match="would not be trained"):
            model.layers = hidden
    with pytest.raises(TypeError, match=r"weight\.assign"):
        model.weight = model.weight * 2
    model.layers = []
    model.layers.append(nn.Linear(2, 2))
    with pytest.raises(TypeError, match="would not be trained"):
        list(model.parameters())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bias": None}, "missing weights: bias"),
        ({"extra": np.ones(1)}, "unexpected weights: extra"),
        ({"bias": np.ones(1)}, r"bias has shape \[1\], but \[3\] is needed"),
        ({"count": np.array(0.5)}, "count holds floats"),
    ],
)
def test_weights_that_do_not_fit_change_nothing(change, message):
    model = nn.Linear(2, 3)
    model.register_buffer("count", 0)
    before = model.state_dict()
    values = {
        name: x for name, x in ({n: x + 1 for n, x in before.items()} | change).items() if x is not None
    }
    with pytest.raises(gg.UserError, match=message):
        model.load_state_dict(values)
    assert_array_equal(model.weight, before["weight"])


def test_a_deep_copy_is_equal_and_apart(backend):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight, model.table = model[0].weight, gg.arange(3)
    model[0].bias.requires_grad = False
    twin = copy.deepcopy(model)
    assert_array_equal(twin(normal(2)), model(normal(2)))
    assert twin[0].weight is twin[1].weight and not twin[0].bias.requires_grad
    twin[0].weight.assign(0)
    assert model[0].weight.numpy().all()


# Optimisers

RULES = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1}),
    ("Adam", {}),
    ("Adam", {"lr": 0.1, "betas": (0.8, 0.9), "eps": 0.01, "weight_decay": 0.1}),
    ("AdamW", {"lr": 0.1}),
]


@pytest.mark.parametrize(("name", "settings"), RULES)
@pytest.mark.parametrize(
    ("backend", "style"),
    [("numpy", "eager"), ("numpy", "compiled"), ("cpu", "clip in step")],
    indirect=["backend"],
)
def test_ten_steps_follow_pytorchs(backend, torch, name, settings, style):
    def run(lib):
        a, b, c = (lib.tensor(normal(3, 4, seed=seed), requires_grad=True) for seed in range(3))
        groups = [{"params": [a, b]}, {"params": [c], "lr": 0.02, "weight_decay": 0.5}]
        optimizer = getattr(lib.optim, name)(groups, **settings)

        def step(x, skip_b):
            optimizer.zero_grad(set_to_none=True)
            ((a * x + c) * (1 if skip_b else b)).square().sum().backward()
            if lib is gg and style == "clip in step":
                return optimizer.step(max_norm=20)
            norm = lib.nn.utils.clip_grad_norm_([a, b, c], 20)
            optimizer.step()
            return norm

        step, norms = gg.compile(step) if lib is gg and style != "eager" else step, []
        for n in range(10):
            optimizer.param_groups[0]["lr"] *= 0.9
            norms.append(float(step(lib.tensor(normal(3, 4, seed=n)), n % 3 == 0)))
        assert min(norms) < 20 < max(norms)
        return np.concatenate([norms, *(p.detach().numpy() for p in (a, b, c))], axis=None)

    assert_allclose(run(gg), run(torch), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["SGD", "AdamW"])
@pytest.mark.parametrize("wrap", [gg.compile, lambda function: function])
@pytest.mark.parametrize("poison", [math.nan, math.inf])
def test_a_gradient_that_is_not_finite_changes_nothing(backend, name, wrap, poison):
    model = nn.Linear(2, 2)
    optimizer = getattr(gg.optim, name)(model.parameters(), **({"momentum": 0.9} if name == "SGD" else {}))
    step = wrap(lambda x: (optimizer.zero_grad(), model(x).sum().backward(), optimizer.step(max_norm=1)))
    step(gg.ones(2))
    before = model.state_dict() | optimizer.state_dict()
    with pytest.raises(FloatingPointError):
        step(gg.tensor([1, poison]))
    np.testing.assert_equal(model.state_dict() | optimizer.state_dict(), before)
    step(gg.ones(2))
    assert (model.weight.numpy() != before["weight"]).all()


@pytest.mark.parametrize(
    "mistake",
    [
        lambda p: gg.optim.SGD([]),
        lambda p: gg.optim.SGD([p * 2]),
        lambda p: gg.optim.SGD([{"params": [p]}, {"params": [p]}]),
        lambda p: gg.optim.SGD([p], lr=-1),
        lambda p: gg.optim.SGD([p], lr=math.nan),
        lambda p: gg.optim.Adam([p], betas=(0.9, 1)),
        lambda p: gg.optim.AdamW([p], weight_decay=-0.1),
        lambda p: gg.optim.SGD([p]).step(max_norm=-1),
    ],
)
def test_bad_settings_are_refused(mistake):
    with pytest.raises(gg.UserError):
        mistake(nn.Parameter([1.0]))


def test_schedules(torch):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    kinds = torch.optim.lr_scheduler
    phases = [kinds.LinearLR(optimizer, 1 / 6, total_iters=5), kinds.CosineAnnealingLR(optimizer, 15, 0.01)]
    theirs, expected = kinds.SequentialLR(optimizer, phases, [5]), []
    for _ in range(21):
        expected += theirs.get_last_lr()
        optimizer.step(), theirs.step()
    cosine = schedules.cosine(0.1, total_steps=20, warmup_steps=5, min_lr=0.01)
    assert_allclose([cosine(step) for step in range(21)], expected)
    assert_allclose([schedules.warmup(0.1, 5)(step) for step in range(8)], [*expected[:6], 0.1, 0.1])
    assert (cosine(99), schedules.constant(0.1)(99)) == (0.01, 0.1)
