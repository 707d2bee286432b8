"""Compiled equals eager on seeded random programs, whichever passes run and whatever dead memory holds."""

import itertools
import math
import random

import numpy as np
import pytest

import glassgrad as gg
from glassgrad.passes import fuse
from glassgrad.plugins.backends.reference import Interpreter, NumpyBackend

F = gg.nn.functional
SHAPES = [(4, 4), (4, 6), (6, 4), (2, 4, 6), (6,), (4, 1), (), (24, 6), (1, 6)]
LARGEST = 600  # elements


class Program:
    """Random steps over a pool of tensors. The same seed makes the same choices on every run."""

    def __init__(self, seed, dtype):
        self.seed, self.dtype = seed, dtype
        self.rng, choose = np.random.default_rng(seed), random.Random(seed)
        self.input_shapes = choose.choices(SHAPES, k=2)
        shape = choose.choice(SHAPES)
        self.states = [gg.State(self.draw(shape)) for shape in (shape, shape, (4, 4))]
        self.parameters = [gg.nn.Parameter(self.draw(shape)) for shape in choose.choices(SHAPES, k=3)]
        self.optimizer = gg.optim.SGD(self.parameters, lr=0.01, momentum=0.5)

    def draw(self, shape):
        return np.asarray(self.rng.standard_normal(shape), self.dtype)

    def run(self, calls, wrap=lambda function: function):
        """All that can be seen after each call, read only at the end, so a later call must not spoil it."""
        gg.manual_seed(self.seed)
        function, seen = wrap(self.function), []
        for _ in range(calls):
            seen += function(self.states[0], *(gg.tensor(self.draw(shape)) for shape in self.input_shapes))
            seen += [state.detach() for state in self.states + self.parameters]
            seen += [parameter.grad for parameter in self.parameters]
        return [None if x is None else x.numpy() for x in seen]

    def function(self, passed_state, *inputs):
        steps = Steps(self.seed, [passed_state, *self.states[1:]], [*inputs, *self.parameters])
        for _ in range(steps.choose.randint(3, 16)):
            steps.take_one()
        if steps.choose.random() < 0.3:
            self.optimizer.zero_grad()
        for _ in range(steps.choose.choice([0, 1, 1, 2])):
            loss = steps.pick().sum() + steps.pool[-1].tanh().mean()
            if loss.requires_grad:
                loss.backward(retain_graph=True)
        if steps.choose.random() < 0.4:
            self.optimizer.step(max_norm=1.0)
        return [steps.pick().read() for _ in range(steps.choose.randint(0, 3))]


class Steps:
    """Each method named in `KINDS` takes a tensor and makes more. Values stay of modest size."""

    KINDS = ["unary", "binary", "view", "reduce"] * 3 + ["assign", "assign", "swap", "read", "read"]
    KINDS += ["matmul", "look_up", "scatter", "join", "named", "centre", "count"]

    def __init__(self, seed, states, pool):
        self.choose, self.states, self.pool = random.Random(-seed), states, [*pool, states[0].read()]

    def take_one(self):
        made = getattr(self, self.choose.choice(self.KINDS))(self.pick())
        self.pool += [x for x in gg.op.as_tuple(made) if x is not None and 0 < x.numel() <= LARGEST]

    def pick(self):
        return self.choose.choice(self.pool[-3:] if self.choose.random() < 0.6 else self.pool)

    def dim(self, x):
        return self.choose.randrange(x.ndim)

    def shaped(self, shape):
        """A tensor from the pool, made to have this shape."""
        x, count = self.pick(), math.prod(shape)
        if x.numel() == count:
            return x.reshape(shape)
        return x.flatten()[np.arange(count) % x.numel()].reshape(shape)

    def partner(self, x):
        """A tensor that broadcasts with `x`."""

        def fits(y):
            return all(a == b or 1 in (a, b) for a, b in zip(x.shape[::-1], y.shape[::-1]))

        return self.choose.choice([y for y in [*self.pool, x] if fits(y)])

    def positions(self, size, count):
        return np.array(self.choose.choices(range(size), k=count))

    def unary(self, x):
        return self.choose.choice([gg.Tensor.tanh, gg.Tensor.sin, gg.Tensor.detach, gg.ops.neg, F.gelu])(x)

    def binary(self, x):
        y = self.partner(x)
        forms = [lambda: x + y, lambda: y - x, lambda: x * y.tanh(), lambda: x / (y * y + 1), lambda: x * 0.5]
        return self.choose.choice([*forms, lambda: gg.where(y > 0.123, x, y)])()

    def view(self, x):
        cuts = [slice(None), slice(None), slice(1, None), slice(None, None, 2), slice(-1), 0, -1]
        divisor = self.choose.choice([n for n in range(1, x.numel() + 1) if x.numel() % n == 0])
        return self.choose.choice([
            lambda: x.permute(self.choose.sample(range(x.ndim), x.ndim)),
            lambda: x[tuple(self.choose.choices(cuts, k=x.ndim))],
            lambda: x.reshape(divisor, -1),
            lambda: x.unsqueeze(-1).expand(*x.shape, 2),
            lambda: x.expand(3, *x.shape),
            lambda: x.flatten(),
            lambda: x.chunk(2, self.dim(x)) if x.ndim else x[None],
        ])()  # fmt: skip

    def reduce(self, x):
        dims = self.choose.sample(range(x.ndim), self.choose.randint(min(x.ndim, 1), x.ndim))
        method = self.choose.choice([x.sum, x.mean, x.mean, x.amax, x.logsumexp])
        return method(dims, keepdim=self.choose.random() < 0.6)

    def centre(self, x):
        return x - x.mean(self.dim(x), keepdim=True) if x.ndim else x - x.sum()

    def count(self, x):
        counter = gg.arange(x.numel())
        return self.choose.choice([
            lambda: x + counter.reshape(x.shape[::-1]).T / 100,
            lambda: x.flatten().index_select(0, counter[::2]),
            lambda: x.tril() if x.ndim > 1 else counter.to(x.dtype) / 100,
        ])()  # fmt: skip

    def matmul(self, x):
        if x.ndim:
            return (
                x @ (x.mT if x.ndim > 1 and self.choose.random() < 0.5 else self.shaped((x.size(-1), 4)))
            ).tanh()
        return None

    def look_up(self, x):
        if x.ndim:
            dim = self.dim(x)
            return x.index_select(dim, self.positions(x.shape[dim], 4))
        return None

    def scatter(self, x):
        if x.ndim:
            method = self.choose.choice([x.index_add, x.index_copy])
            return method(0, self.positions(len(x), len(x)), self.shaped(x.shape).to(x.dtype))
        return None

    def join(self, x):
        parts = [x, self.shaped(x.shape)]
        return gg.cat(parts, self.dim(x)) if x.ndim else gg.stack(parts)

    def named(self, x):
        if not x.ndim:
            return F.dropout(x, 0.3)
        return self.choose.choice([
            lambda: x.softmax(self.dim(x)),
            lambda: F.dropout(x, 0.3),
            lambda: gg.ops.layer_norm(x, self.shaped(x.shape[-1:]), eps=0.5),
        ])()  # fmt: skip

    def read(self, x):
        state = self.choose.choice(self.states)
        return self.choose.choice([state, state.read(), state.T, state.flatten()[::2]])

    def assign(self, x):
        state = self.choose.choice(self.states)
        rows = self.positions(len(state), 2) if state.ndim else None
        value = self.choose.choice([
            lambda: self.shaped(state.shape),
            lambda: state * 0.5 + self.shaped(state.shape).tanh(),
            lambda: state.T.reshape(state.shape),
            lambda: state - state.mean(),
            lambda: state.softmax(-1),
            lambda: state,
            lambda: x.mean(),
            lambda: 0.25,
            lambda: state if rows is None else state.index_add(0, rows, state[rows]).sin(),
            lambda: state if rows is None else state.index_copy(0, rows, state[:1].expand_as(state[rows])),
        ])()  # fmt: skip
        state.assign(value)

    def swap(self, x):
        first, second = self.states[:2]
        old = first.read()
        first.assign(second)
        second.assign(old)
        return old


class Hostile(Interpreter):
    """Runs fused loops member by member, and keeps NaN in every arena byte that nothing will read."""

    def step(self, action):
        later = self.plan.actions[self.plan.actions.index(action) :]
        needed = {self.plan.buffer(x) for x in [*self.plan.results, *(x for a in later for x in a.inputs)]}
        dead = np.ones(self.arena.size, bool)
        for buffer in needed & self.buffers.keys() & self.plan.places.keys():
            kind, block = self.plan.places[buffer]
            if kind == "arena":
                dead[block.offset : block.offset + self.buffers[buffer].nbytes] = False
        self.arena[dead] = 0xFF
        if isinstance(action.op, fuse.Fused):
            self.run_loop(action.op.loop)
        else:
            super().step(action)

    def run_loop(self, loop):
        """A loop sees only what it declares, and a total across rows only once it has ended."""
        values = {x: np.array(self.view(x)) for x in loop.inputs}
        for x, (_, offset, strides) in loop.counters.items():
            values[x] = np.asarray(
                offset + sum(i * s for i, s in zip(np.indices(x.shape), strides)), np.int64
            )
        totals = {}
        for member in loop.members:
            inputs = [gg.Tensor(x.shape, x.dtype, self.backend, values[x]) for x in member.inputs]
            (result,) = member.op.evaluate(self.backend, inputs)
            (totals if loop.across_rows(member) else values)[member.outputs[0]] = result.array
        for x in loop.outputs:
            self.buffers[x] = self.allocate(x)
            self.buffers[x][...] = (values | totals)[x]


class Fusing(NumpyBackend):
    """The passes of a code-generating backend, at the price of NumPy."""

    passes = ("expand", "dead", "layout", "fuse", "dead", "memory")

    def bind(self, plan):
        return lambda inputs: Hostile(self, plan, inputs).run()


def compare(seed, backend, withouts, dtype=np.float64, tolerance=1e-9):
    with gg.use_backend("numpy"):
        expected = Program(seed, dtype).run(3)
    for without in withouts:
        with gg.use_backend(backend):
            found = Program(seed, dtype).run(3, lambda step, without=without: gg.compile(step, without))
        assert len(found) == len(expected)
        for place, (a, b) in enumerate(zip(found, expected)):
            where = f"seed {seed}, without {without}, value {place}"
            assert (a is None) == (b is None), where
            if b is not None:
                assert np.isfinite(b).all(), where
                np.testing.assert_allclose(a, b, tolerance, tolerance, err_msg=where, strict=True)


def subsets(names):
    return [chosen for size in range(len(names) + 1) for chosen in itertools.combinations(names, size)]


@pytest.mark.parametrize("seed", range(20))
def test_any_passes_may_be_switched_off(seed):
    compare(seed, "numpy", subsets(NumpyBackend.passes))


@pytest.mark.parametrize("first_seed", range(100, 400, 30))
def test_fused_plans_with_dead_memory_full_of_nan(first_seed, monkeypatch):
    monkeypatch.setattr(fuse, "LEAST_PART", 8)  # so that small sums go in parts too
    others = itertools.cycle(dict.fromkeys(Fusing.passes))
    for seed in range(first_seed, first_seed + 30):
        compare(seed, Fusing(), [(), (next(others),)])


@pytest.mark.parametrize("seed", range(1000, 1007))
def test_cpu_plans(seed):
    compare(seed, "cpu", [()], np.float32, 2e-4)


def test_a_planted_memory_fault_is_noticed(monkeypatch):
    pack = gg.passes.memory._pack

    def frees_early(blocks):
        for block in blocks:
            block.last = max(block.first, block.last - 2)
        return pack(blocks)

    monkeypatch.setattr(gg.passes.memory, "_pack", frees_early)
    with pytest.raises((AssertionError, IndexError, FloatingPointError)):
        for seed in range(100, 130):
            compare(seed, Fusing(), [()])
