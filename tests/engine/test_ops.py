"""Every registered op, driven by its own examples."""

import math

import numpy as np
import pytest

import glassgrad as gg
from glassgrad import testing
from glassgrad.plugins.ops.hashing import BITS, STREAM_SPACING
from glassgrad.plugins.ops.random import random_bits

BUILT_IN = sorted(x.name for x in gg.registry.ops.entries() if x.module.startswith("glassgrad."))


def kept(key, positions, p):
    """A dropout mask. PyTorch draws other bits, so it borrows these; test_random.py checks them."""
    with gg.use_backend("numpy"):
        return (
            random_bits(gg.tensor(key.numpy()), gg.tensor(positions.astype(np.uint32))).numpy() >= p * 2**BITS
        )


@pytest.fixture(scope="module")
def equivalents(torch):
    """For each op, the same thing in PyTorch, as a function of the op's settings and its inputs."""
    F = torch.nn.functional

    def plain(function):
        return lambda op, *inputs: function(*inputs)

    def reduction(function):
        return lambda op, x: function(x, op.dims, keepdim=True)

    def subscript(op):
        return tuple(slice(r.start, r.stop, r.step) for r in op.ranges)

    def unslice(op, x):
        padded = x.new_zeros(op.shape)
        padded[subscript(op)] = x
        return padded

    def put_rows(op, table, rows, values):
        table = table.clone()
        for row, value in zip(rows, values):
            table[row] = value
        return table

    def dropout(op, x, key, first_row):
        positions = np.arange(x.numel()).reshape(x.shape) + first_row.item() * x.shape[-1]
        return x * torch.from_numpy(kept(key, positions, op.p)) / (1 - op.p)

    def attention(op, q, k, v, start, stop, key=None, first_row=None):
        start, stop = (x.expand(q.shape[:2])[:, None, :, None] for x in (start, stop))
        position = torch.arange(k.shape[1])
        seen = (position >= start) & (position < stop)
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        if not op.dropout:
            return F.scaled_dot_product_attention(q, k, v, seen, scale=op.scale).transpose(1, 2)
        weights = (q @ k.mT * op.scale).masked_fill(~seen, -math.inf).softmax(-1)
        batch, head, query, place = np.indices(weights.shape)
        stream = (first_row.item() + batch * q.shape[2] + query) * q.shape[1] + head
        mask = kept(key, stream * STREAM_SPACING + place - start.numpy().clip(0), op.dropout)
        return (weights * torch.from_numpy(mask) / (1 - op.dropout) @ v).transpose(1, 2)

    def cross_entropy(op, logits, target, weight):
        logits = logits.movedim(-1, 1)
        return weight * F.cross_entropy(logits, target, reduction="none", label_smoothing=op.smoothing)

    def uniform(op, key):
        """The hash again, in Python's own integers."""

        def scramble(x, first, second):
            x = (x ^ first) * 0x9E3779B1 % 2**32
            x = (x ^ x >> 16 ^ second) * 0x85EBCA6B % 2**32
            x = (x ^ x >> 13) * 0xC2B2AE35 % 2**32
            return x ^ x >> 16

        high, low = divmod(int(key), 2**32)
        first = scramble(low, high, high)
        bits = [scramble(n, first, scramble(high, first, low)) >> 8 for n in range(math.prod(op.shape))]
        return torch.tensor(bits).reshape(op.shape) / 2**24

    def one_step(kind, value, grad, state, **settings):
        value.grad = grad
        optimizer = kind([value], **settings)
        optimizer.state[value] = state
        optimizer.step()
        return value, *state.values()

    def sgd_update(op, value, grad, velocity, clip, lr, finite):
        state = {"momentum_buffer": velocity}
        return one_step(torch.optim.SGD, value, grad * clip, state, lr=float(lr), **vars(op))

    def adam_update(op, value, mean, square, step, grad, clip, lr, finite):
        kind = torch.optim.AdamW if op.decoupled else torch.optim.Adam
        state = {"exp_avg": mean, "exp_avg_sq": square, "step": step.double()}
        settings = {"lr": float(lr), "betas": op.betas, "eps": op.eps, "weight_decay": op.weight_decay}
        *floats, step = one_step(kind, value, grad * clip, state, **settings)
        return *floats, step.long()

    def dequantized(bits, codes, ranges, units):
        """A weight at a time, from the description of the layout."""
        fields, size = 32 // bits, {8: 128, 4: 32}[bits]
        weight = torch.zeros(len(codes) * 16, codes.shape[1] * fields, dtype=units.dtype)
        codes, ranges, units = codes.tolist(), ranges.tolist(), units.tolist()
        for row, column in np.ndindex(*weight.shape):
            panel, lane = divmod(row, 16)
            code = codes[panel][column // fields][lane] >> (column % fields * bits) & (2**bits - 1)
            offset, span = divmod(ranges[panel][column // size][lane], 2**16)
            weight[row, column] = (offset + code * span / (2**bits - 1)) * units[panel][lane]
        return weight

    def quantized_linear(op, x, *stored):
        groups = x.split({8: 128, 4: 32}[op.bits], -1)
        steps = [group.abs().amax(-1, keepdim=True) / 32767 for group in groups]
        x = torch.cat([(group / step).round() * step for group, step in zip(groups, steps)], -1)
        return x @ dequantized(op.bits, *stored)[: op.rows, : x.shape[-1]].T

    same_name = """abs add bitwise_and bitwise_not bitwise_or bitwise_xor cos div eq erf exp floor le log lt
        matmul maximum minimum mul ne neg pow relu remainder rsqrt sigmoid sign sin sqrt sub tanh where"""
    return {
        **{name: plain(getattr(torch, name)) for name in same_name.split()},
        **{name: plain(getattr(F, name)) for name in ("embedding", "gelu", "linear", "silu")},
        **{name: reduction(getattr(torch, name)) for name in ("amax", "amin", "logsumexp", "mean", "sum")},
        "adam_update": adam_update,
        "add_rows": lambda op, table, rows, values: table.index_add(0, rows, values),
        "alias": lambda op, x: x.view_as(x),
        "arange": lambda op: torch.arange(op.count),
        "argmax": lambda op, x: x.argmax(op.dim, keepdim=True),
        "attention": attention,
        "cast": lambda op, x: x.to(getattr(torch, op.dtype.name)),
        "cat": lambda op, *parts: torch.cat(parts, op.dim),
        "cross_entropy": cross_entropy,
        "dropout": dropout,
        "all_reduce": lambda op, x: x.view_as(x),
        "expand": lambda op, x: x.expand(op.shape),
        "floor_divide": lambda op, a, b: torch.div(a, b, rounding_mode="floor"),
        "gather": lambda op, x, index: x.gather(op.dim, index),
        "gelu_tanh": lambda op, x: F.gelu(x, approximate="tanh"),
        "layer_norm": lambda op, x, *weights: F.layer_norm(x, x.shape[-1:], *weights, eps=op.eps),
        "linear_cross_entropy": lambda op, ids, mask, *xs: cross_entropy(op, F.linear(*xs), ids, mask).sum(),
        "log_softmax": lambda op, x: x.log_softmax(op.dim),
        "permute": lambda op, x: x.permute(op.dims),
        "put_rows": put_rows,
        "quantized_linear": quantized_linear,
        "quantized_rows": lambda op, ids, *w: dequantized(op.bits, *w)[ids, : op.shape[1]],
        "relu_squared": lambda op, x: x.relu().square(),
        "reshape": lambda op, x: x.reshape(op.shape),
        "rms_norm": lambda op, x, weight: F.rms_norm(x, x.shape[-1:], weight, op.eps),
        "sgd_update": sgd_update,
        "shift_right": plain(torch.bitwise_right_shift),
        "slice": lambda op, x: x[subscript(op)],
        "softmax": lambda op, x: x.softmax(op.dim),
        "split": lambda op, x: x.split(op.sizes, op.dim),
        "sum_of_squares": lambda op, x: x.square().sum(),
        "take_rows": lambda op, table, rows: table.index_select(0, rows),
        "uniform": uniform,
        "unslice": unslice,
        "var": lambda op, x: x.var(op.dims, correction=op.correction, keepdim=True),
    }


@pytest.mark.parametrize("name", BUILT_IN)
def test_finite_differences_reference_and_compiled(name, backend):
    testing.check_op(gg.registry.ops[name], backend)


@pytest.mark.parametrize("name", BUILT_IN)
def test_values_and_gradients_equal_pytorchs(name, torch, equivalents):
    kind = gg.registry.ops[name]
    has_rule = hasattr(kind, "backward")
    assert kind.examples
    for example in kind.examples:
        op, arrays = kind(**example.settings), example.arrays(np.random.default_rng(0))
        ours = testing.evaluate(op, arrays, "numpy", gradients=has_rule)
        leaves = [torch.tensor(x, requires_grad=has_rule and x.dtype.kind == "f") for x in arrays]
        theirs = {}
        for place, output in enumerate(gg.op.as_tuple(equivalents[name](op, *leaves))):
            theirs[f"output {place}"] = output.detach()
            if output.requires_grad:
                output.backward(torch.tensor(testing.output_weights(output.shape, place)), retain_graph=True)
        theirs |= {f"gradient {place}": x.grad for place, x in enumerate(leaves) if x.requires_grad}
        assert ours.keys() == theirs.keys()
        for what, found in ours.items():
            expected = np.zeros_like(found) if theirs[what] is None else theirs[what]
            testing.assert_close(found, expected, 1e-6 if found.dtype == np.float32 else 1e-10, what)


def test_every_op_in_the_folder_has_an_entry_point():
    def below(kind):
        return [found for child in kind.__subclasses__() for found in (child, *below(child))]

    declared = {gg.registry.ops[name] for name in BUILT_IN}
    written = {kind for kind in below(gg.Op) if kind.__module__.startswith("glassgrad.plugins.ops")}
    assert {kind for kind in written - declared if not kind.__subclasses__()} == set()


# The checks must be able to fail.


def cube(error):
    class Cube(gg.Op, register=False):
        examples = [gg.Example((3, 4))]

        def forward(self, x):
            return x * x * x

        def backward(self, grad, out, x):
            return grad * 3 * x * x * (1 + error)

    return Cube


def test_a_gradient_that_is_wrong_by_a_twentieth_of_a_percent_is_caught():
    testing.check_op(cube(0), "numpy")
    for error in (0.0005, -0.0005, math.nan):
        with pytest.raises(AssertionError, match=r"cube, example 0: .* finite differences"):
            testing.check_op(cube(error), "numpy")


@pytest.mark.parametrize("name", ["layer_norm", "attention", "cross_entropy", "matmul", "log", "mean"])
def test_that_error_is_caught_in_a_real_op(name):
    right = gg.registry.ops[name]

    class Wrong(right, register=False):
        name = right.name

        def backward(self, *tensors):
            first, *others = gg.op.as_tuple(right.backward(self, *tensors))
            return first * 1.0005, *others

    for example in right.examples:
        arrays = example.arrays(np.random.default_rng(0))
        if arrays[0].size:
            with pytest.raises(AssertionError, match="gradient of input 0"):
                testing.check_gradients(Wrong(**example.settings), arrays)


def test_a_surrogate_rule_is_not_held_to_finite_differences():
    class Surrogate(cube(0.5), register=False):
        surrogate = True

    testing.check_op(Surrogate, "numpy")


def test_an_op_without_examples_fails():
    class Bare(gg.Op, register=False):
        pass

    with pytest.raises(AssertionError, match="bare has no examples"):
        testing.check_op(Bare)


def test_a_backend_that_ignores_strides_is_caught():
    class IgnoresStrides(gg.registry.backends["numpy"]):
        def execute(self, op, inputs):
            if op.name == "exp":
                inputs = [gg.tensor(x.array.ravel("K").reshape(x.shape)) for x in inputs]
            return super().execute(op, inputs)

    with pytest.raises(AssertionError, match="strided"):
        testing.check_op(gg.registry.ops["exp"], IgnoresStrides())


def test_a_plan_that_differs_from_eager_is_caught():
    class Drifts(gg.registry.backends["numpy"]):
        def bind(self, plan):
            replay = super().bind(plan)
            return lambda inputs: [x * np.float32(1.001) for x in replay(inputs)]

    with pytest.raises(AssertionError, match="compiled"):
        testing.check_compiled(gg.Tensor.exp, [np.ones(3)], Drifts())


# Special values

SIZES = [0.0, 1e-37, 1e-20, 1e-7, 1e-3, 0.5, 1, 2, 3, 9.5, 20, 80, 88.5, 89, 104, 1e4, 1e10, 3e38, math.inf]
SPECIAL = np.array([*SIZES, *(-size for size in SIZES), math.nan], np.float32)


FUNCTIONS = "abs cos erf exp floor log neg relu rsqrt sigmoid sign sin sqrt tanh"


@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_functions_of_special_values(name, backend, torch):
    found = getattr(gg.ops, name)(SPECIAL).numpy()
    expected = getattr(torch, name)(torch.tensor(SPECIAL).double()).float().numpy()
    np.testing.assert_allclose(found, expected, rtol=2e-6, atol=2e-38)  # results may be flushed to zero
    if name in ("abs", "neg", "sqrt", "floor"):
        np.testing.assert_array_equal(np.signbit(found[SPECIAL == 0]), np.signbit(expected[SPECIAL == 0]))


@pytest.mark.parametrize("name", ["gelu", "gelu_tanh", "silu", "sigmoid", "tanh", "relu"])
def test_activations_and_their_gradients_far_from_zero(name, backend, torch, equivalents):
    values = SPECIAL[~(np.abs(SPECIAL) > 1e10)]
    ours, theirs = gg.tensor(values, requires_grad=True), torch.tensor(values).double().requires_grad_()
    found, expected = getattr(gg.ops, name)(ours), equivalents[name](None, theirs)
    found.backward(gg.ones_like(found))
    expected.sum().backward()
    np.testing.assert_allclose(found, expected.detach(), rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(ours.grad, theirs.grad, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "div", "pow", "maximum", "minimum", "eq", "ne", "lt", "le"]
)
def test_pairs_of_special_values(name, backend, torch):
    a, b = SPECIAL[:, None], SPECIAL[None]
    expected = getattr(torch, name)(torch.tensor(a).double(), torch.tensor(b).double()).float()
    np.testing.assert_allclose(getattr(gg.ops, name)(a, b), expected, rtol=2e-5, atol=2e-38)


@pytest.mark.parametrize("name", ["sum", "amax", "amin", "argmax", "argmin", "logsumexp"])
def test_reductions_of_special_values(name, backend, torch):
    rows = np.random.default_rng(0).standard_normal((6, 70), np.float32)
    rows[0, 69], rows[1, 0], rows[2, 33], rows[3] = math.nan, math.nan, math.inf, -math.inf
    rows[4, ::2] = -math.inf
    for x, dim in [(rows, 1), (rows.T.copy(), 0)]:
        expected = getattr(torch.tensor(x), name)(dim)
        np.testing.assert_allclose(getattr(gg.tensor(x), name)(dim), expected, rtol=1e-5)
