"""Every way that replaying a plan might go wrong. Compiled equals eager, or raises."""

# ruff: noqa: B008

import dataclasses
import functools
import gc
import random
import sys
import threading
import types
import weakref
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glassgrad as gg
from glassgrad import nn

SCALE = 2.0


@pytest.fixture
def x(backend):
    return gg.tensor([1.0, 2.0, 3.0])


def follows(function, x, change, *args):
    """The plan is reused while nothing changes, and then follows the change."""
    compiled = gg.compile(function)
    before = compiled(x, *args).numpy()
    assert_array_equal(compiled(x, *args), function(x, *args))
    assert len(compiled.plans) == 1
    change()
    assert (function(x, *args).numpy() != before).any()
    assert_array_equal(compiled(x, *args), function(x, *args))


# Python values


def scaled(x):
    return x * SCALE


class Helper:
    def __init__(self):
        self.first = SCALE

    def scaled(self, x):
        return x * SCALE

    @property
    def factors(self):
        return [SCALE]

    @staticmethod
    def static(x):
        return x * SCALE


class Scaler(nn.Module):
    def forward(self, x):
        return x * SCALE

    def other(self, x):
        return x * SCALE


@pytest.mark.parametrize(
    "function",
    [
        scaled,
        lambda x: scaled(x),
        lambda x: sum(x * SCALE for _ in range(1)),
        lambda x, inner=scaled: inner(x),
        lambda x, *, inner=scaled: inner(x),
        lambda x, inner=gg.compile(scaled): inner(x),
        functools.partial(scaled),
        gg.no_grad()(scaled),
        Helper().scaled,
        lambda x: Helper().scaled(x),
        lambda x: x * Helper().first,
        lambda x: Helper.static(x),
        lambda x, helper=Helper(): x * helper.factors[0],
        lambda x, helpers=(Helper(),): [helper.scaled(x) for helper in helpers][-1],
    ],
)
def test_a_global_number(x, monkeypatch, function):
    follows(function, x, lambda: monkeypatch.setitem(globals(), "SCALE", 5.0))


@pytest.mark.parametrize("call", [lambda x, module: module(x), lambda x, module: module.other(x)])
def test_a_global_read_by_a_module_that_is_an_argument(x, monkeypatch, call):
    follows(call, x, lambda: monkeypatch.setitem(globals(), "SCALE", 5.0), Scaler())


def test_a_global_of_an_installed_package(x, monkeypatch):
    package = types.ModuleType("installed")
    package.__file__ = "lib/site-packages/installed.py"
    monkeypatch.setitem(sys.modules, "installed", package)
    exec("scale = 2\ndef helper(x): return x * scale\ndef step(x): return helper(x)", vars(package))
    follows(package.step, x, lambda: setattr(package, "scale", 5))


def test_a_number_in_a_closure(x):
    scale = 2.0

    def change():
        nonlocal scale
        scale = 5.0

    follows(lambda x: x * scale, x, change)


class Plain:
    scale = 2.0


@dataclasses.dataclass(slots=True, eq=False)
class Slotted:
    scale: float = 2.0


class Layer(nn.Module):
    scale = 2.0

    def forward(self, x):
        return x * self.scale


def user_module():
    module = types.ModuleType("settings")
    module.scale = 2.0
    return module


HOLDERS = [
    Plain,
    Slotted,
    Layer,
    lambda: types.SimpleNamespace(scale=2.0),
    lambda: type("Kind", (Plain,), {}),
]


@pytest.mark.parametrize("make", [*HOLDERS, user_module])
def test_an_attribute(x, make):
    holder = make()
    follows(lambda x: x * holder.scale, x, lambda: setattr(holder, "scale", 5.0))


@pytest.mark.parametrize("make", [*HOLDERS, user_module])
def test_an_attribute_reached_through_a_container(x, make):
    holders = {"only": [make()]}
    follows(lambda x: x * holders["only"][0].scale, x, lambda: setattr(holders["only"][0], "scale", 5.0))


@pytest.mark.parametrize("make", [Plain, Slotted, Layer])
def test_an_attribute_of_an_argument(x, make):
    holder = make()
    follows(lambda x, holder: x * holder.scale, x, lambda: setattr(holder, "scale", 5.0), holder)


def test_a_modules_attribute_on_its_class_then_its_own_then_deleted(x, monkeypatch):
    layer = Layer()
    follows(layer, x, lambda: monkeypatch.setattr(Layer, "scale", 3.0))
    follows(layer, x, lambda: setattr(layer, "scale", 4.0))
    follows(layer, x, lambda: delattr(layer, "scale"))


@pytest.mark.parametrize("make", [list, deque, np.array, lambda items: dict(enumerate(items))])
@pytest.mark.parametrize("length", [1, 5000])
def test_an_item(x, make, length):
    items = make([2.0] * length)
    follows(lambda x: x * items[0], x, lambda: items.__setitem__(0, 5.0))


def test_finding_what_a_function_reads_runs_none_of_it(x):
    class Noisy(nn.Module):
        @property
        def noise(self):
            return gg.rand(3)

        def forward(self, x):
            return x + self.noise

    results = []
    for function in (Noisy(), gg.compile(Noisy())):
        gg.manual_seed(0)
        results.append(function(x).tolist())
    assert results[0] == results[1]


def test_bookkeeping_that_the_function_does_not_read_needs_no_new_plan(x):
    class Trainer:
        def __init__(self):
            self.model, self.steps, self.losses, self.batches = nn.Linear(3, 1), 0, [], iter([x] * 3)
            self.step = gg.compile(self.loss)

        def loss(self, x):
            return self.model(x).sum() / np.sqrt(3)

        def fit(self):
            for batch in self.batches:
                self.losses.append(self.step(batch).item() + random.random())
                self.steps += 1

    trainer = Trainer()
    trainer.fit()
    assert (trainer.steps, len(trainer.step.plans)) == (3, 1)


def test_a_growing_set_or_list(x):
    flags, items = set(), [1]
    follows(lambda x: -x if "negate" in flags else x, x, lambda: flags.add("negate"))
    follows(lambda x: x * len(items), x, lambda: items.append(1))


def test_a_large_array_that_is_changed_in_place(x):
    table = np.ones((1000, 3), np.float32)
    follows(lambda x: x * table, x, lambda: table.fill(3))


def test_a_captured_tensor_that_is_replaced(x):
    holder = types.SimpleNamespace(tensor=gg.ones(3))
    follows(lambda x: x * holder.tensor, x, lambda: setattr(holder, "tensor", gg.zeros(3)))


def test_a_counter_that_the_function_advances_is_traced_again_with_a_warning(x):
    calls = 0

    @gg.compile
    def step(x):
        nonlocal calls
        calls += 1
        return x * float(calls)

    for _ in range(2):
        assert [step(x)[0].item() for _ in range(3)] == [1, 2, 3]
        calls = 0
    with pytest.warns(UserWarning, match="keeps being traced again"):
        assert [step(x)[0].item() for _ in range(20)] == list(range(1, 21))


def test_arguments_that_are_equal_but_not_the_same():
    times = gg.compile(lambda x, number: x * number)
    assert [times(gg.tensor(2), number).dtype for number in (1, 1.0)] == [gg.int64, gg.float32]
    assert [times(gg.tensor(2.0), number).item() for number in (3, 4, 3)] == [6, 8, 6]
    assert len(times.plans) == 4


@pytest.mark.parametrize(
    "read",
    [
        bool,
        float,
        int,
        gg.Tensor.item,
        gg.Tensor.numpy,
        np.asarray,
        lambda x: f"{x:.2f}",
        lambda x: max(x, 0),
    ],
)
def test_reading_a_traced_value_names_the_line(read):
    with pytest.raises(gg.TraceError, match=r"test_replay.py:\d+ reads a tensor's value"):
        gg.compile(lambda x: read(x + 1))(gg.tensor(1.0))


def test_a_branch_on_state_is_refused_too():
    state = gg.State(1.0)
    with pytest.raises(gg.TraceError, match="reads a tensor's value"):
        gg.compile(lambda: 1 if state else 2)()


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.rand(),
        lambda: random.random(),
        lambda uniform=random.uniform: uniform(0, 1),
        lambda rng=np.random.default_rng(0): rng.random(),
        lambda rngs=(random.Random(0),): rngs[0].random(),
    ],
)
def test_host_randomness_is_refused(draw):
    with pytest.raises(gg.TraceError, match="random numbers"):
        gg.compile(lambda x: x * draw())(gg.tensor(1.0))


def test_another_threads_random_numbers_are_no_obstacle():
    def elsewhere():
        thread = threading.Thread(target=eval, args=("__import__('random').random()",))
        thread.start()
        thread.join()

    assert gg.compile(lambda x: elsewhere() or x + 1)(gg.tensor(1.0)).item() == 2


def test_what_a_replay_could_not_repeat_is_refused(x):
    batches, layer, weight = iter([x, x]), Layer(), gg.tensor([1.0], requires_grad=True)
    outside = weight * 2
    for function, reason in [
        (lambda: next(batches), "iterator"),
        (lambda: setattr(layer, "hidden", x + 1), "keeps a traced tensor"),
        (lambda: gg.manual_seed(0), "sets the seed"),
        (lambda: nn.Linear(3, 3)(x), "initialises weights"),
        (lambda: gg.State([1.0]) + x, "state made inside"),
        (lambda: gg.optim.SGD([weight]), "makes an optimiser"),
        (lambda: outside * x, "gradients cannot flow out"),
    ]:
        with pytest.raises(gg.TraceError, match=reason):
            gg.compile(function)()


def test_a_leaked_tensor_cannot_be_used(x):
    log = []
    gg.compile(lambda x: log.append(x + 1))(x)
    for use in (
        lambda y: y + 1,
        gg.Tensor.numpy,
        gg.compile(lambda y: y),
        lambda y: gg.compile(lambda: y + 1)(),
    ):
        with pytest.raises(gg.TraceError):
            use(log[0])


def test_gradients_do_not_silently_stop_at_the_edge_of_a_plan(x):
    weight = gg.tensor([1.0], requires_grad=True)
    with pytest.raises(RuntimeError, match="call backward inside"):
        (gg.compile(lambda x: x * weight)(x) + weight).sum().backward()
    with pytest.raises(gg.TraceError, match="detach"):
        gg.compile(lambda x: x + 1)(weight * 2)


# Arguments and results


def test_results_survive_later_calls_and_other_plans(x):
    state = gg.State([0.0, 0.0, 0.0])

    @gg.compile
    def step(x):
        state.assign(state + x)
        return x, x + 1, state, state[1:]

    values = x.numpy()
    first = step(values)
    values += 10
    step(values)
    gg.compile(lambda x: (x + 1).sum() * x)(x)
    assert [y.tolist() for y in first] == [[1, 2, 3], [2, 3, 4], [1, 2, 3], [2, 3]]


def test_an_argument_that_is_a_view_of_the_state_being_assigned(x):
    state = gg.State(x)

    @gg.compile
    def step(old):
        state.assign(state + 1)
        return old * state.sum()

    assert step(state[:2]).tolist() == [9, 18]


def test_nested_arguments_and_results(x):
    class Pair(NamedTuple):
        a: gg.Tensor
        b: object

    result = gg.compile(
        lambda pair, *, extra: {"sum": [pair.a + pair.b["y"] + extra], "pair": Pair(x, "text")}
    )(Pair(x, {"y": x.numpy()[::-1]}), extra=1)
    assert result["sum"][0].tolist() == [5, 5, 5] and result["pair"].b == "text"


def test_each_shape_and_dtype_has_its_own_plan(backend):
    double = gg.compile(lambda x: x + x)
    for values in ([1.0], [1.0, 2.0], [1], [3.0], []):
        assert_array_equal(double(gg.tensor(values)), gg.tensor(values).numpy() * 2, strict=True)
    assert len(double.plans) == 4


def test_states_passed_as_arguments_share_a_plan_and_are_not_kept(x):
    add = gg.compile(lambda state: state.assign(state + x))
    first, second = gg.State.zeros((3,)), gg.State(x)
    for state in (first, second, first):
        add(state)
    assert first.tolist() == second.tolist() == [2, 4, 6] and len(add.plans) == 1
    reference = weakref.ref(first)
    del first, state
    gc.collect()
    assert reference() is None
    with pytest.raises(gg.TraceError, match="two names"):
        gg.compile(lambda a, b: a.assign(b + 1))(second, second)


def test_a_failed_trace_leaves_nothing_behind(x):
    weight = gg.tensor(x, requires_grad=True)

    @gg.compile
    def step(x):
        weight.sum().backward()
        weight.assign(0)
        return weight * x

    with pytest.raises(gg.ShapeError):
        step(gg.ones(2))
    assert weight.grad is None and weight.tolist() == [1, 2, 3]
    step.plan(x)
    assert weight.grad is None and weight.tolist() == [1, 2, 3]
    assert step(x).tolist() == [0, 0, 0] and weight.grad.tolist() == [1, 1, 1]


# Modules


def test_dropout_draws_afresh_and_as_it_does_eagerly(backend):
    layer, ones, masks = nn.Dropout(0.5), gg.ones(200), []
    for function in (layer, gg.compile(layer)):
        gg.manual_seed(3)
        masks.append([tuple(function(ones).tolist()) for _ in range(3)])
    assert masks[0] == masks[1] and len(set(masks[0])) == 3


def test_train_and_eval_each_keep_a_plan(backend):
    model = nn.Sequential(nn.Sequential(nn.Dropout(0.5)))
    run = gg.compile(lambda x: model(x))
    for training in (True, False, True, False):
        model.train(training)
        assert run(gg.ones(200)).numpy().all() != training
    assert len(run.plans) == 2


def test_a_mode_set_inside_is_set_by_each_replay(backend):
    model = nn.Dropout(0.5)
    evaluate, run = gg.compile(lambda x: model.eval()(x)), gg.compile(model)
    for _ in range(3):
        assert not run(gg.ones(200)).numpy().all()
        assert evaluate(gg.ones(200)).numpy().all() and run(gg.ones(200)).numpy().all()
        model.train()


def test_each_instance_is_served_its_own_weights(x):
    class Network(nn.Module):
        def __init__(self):
            self.layer = nn.Linear(3, 3)

        @gg.compile
        def forward(self, x):
            return self.layer(x)

    call = gg.compile(lambda layer, x: layer(x))
    for _ in range(4):  # a new instance may be given a dead one's address
        network = Network()
        assert_allclose(network(x), network.layer(x), atol=1e-6)
        assert_allclose(call(network.layer, x), network.layer(x), atol=1e-6)


def test_weights_that_are_loaded_or_replaced(x):
    model = nn.Sequential(nn.Identity())
    follows(model, x, lambda: model.append(nn.Linear(3, 3)))
    follows(model, x, lambda: model[1].load_state_dict(nn.Linear(3, 3).state_dict()))
    follows(model, x, lambda: setattr(model[1], "weight", nn.Parameter(gg.eye(3))))
    follows(model, x, lambda: model.__setitem__(1, nn.Linear(3, 3)))


def test_a_hook_that_is_added_or_removed(x):
    model, handles = nn.Sequential(nn.Identity()), []
    for _ in range(2):
        follows(model, x, lambda: handles.append(model[0].register_forward_hook(lambda *call: call[-1] * 2)))
    follows(model, x, handles[0].remove)
    assert model(x).tolist() == [2, 4, 6]


# Training


def trained(wrap, script):
    """The weights and gradients after a script has driven two layers and an optimiser."""
    gg.manual_seed(0)
    layers = nn.ModuleList([nn.Linear(3, 3), nn.Linear(3, 3)])
    optimizer = gg.optim.AdamW(layers.parameters(), lr=0.1)
    script(wrap, layers, optimizer, gg.tensor([1.0, 2.0, 3.0]))
    grads = [p.grad.numpy() for p in layers.parameters() if p.grad is not None]
    return np.concatenate([*layers.state_dict().values(), *grads, optimizer.lr], axis=None)


def whole_step(wrap, layers, optimizer):
    def step(x, used=(0, 1)):
        optimizer.zero_grad()
        sum(layers[n](x).square().sum() for n in used).backward()
        optimizer.step()

    return wrap(step)


def freezing(wrap, layers, optimizer, x):
    step = whole_step(wrap, layers, optimizer)
    for frozen in (False, True, False, True):
        layers[0].requires_grad_(not frozen)
        step(x)


def freezing_inside(wrap, layers, optimizer, x):
    @wrap
    def step():
        loss = layers[0](x).sum()
        layers[0].requires_grad_(False)
        (loss + layers[1](layers[0](x)).sum()).backward()

    for _ in range(3):
        layers[0].requires_grad_(True)
        step()
        assert not layers[0].weight.requires_grad


def a_parameter_that_nothing_wrote(wrap, layers, optimizer, x):
    step = whole_step(wrap, layers, optimizer)
    for used in [(0, 1), (0,), (1,), (0,)]:
        step(x, used)
    assert layers[1].weight.grad is None


def accumulation(wrap, layers, optimizer, x):
    accumulate = wrap(lambda x, n: layers[n](x).square().sum().backward())
    update = wrap(lambda: (optimizer.step(max_norm=1), optimizer.zero_grad()))
    for used in [(0, 0, 1), (1,), (), (0, 1, 0, 1)]:
        for n in used:
            accumulate(x, n)
        layers[0].bias.sum().backward()  # eager steps in between count too
        update()
    accumulate(x, 0)


def changing_settings(wrap, layers, optimizer, x):
    step, (group,) = whole_step(wrap, layers, optimizer), optimizer.param_groups
    for settings in [{}, {"lr": 0.02}, {"weight_decay": 0.5}, {"betas": (0.5, 0.6)}, {"lr": gg.tensor(0.03)}]:
        group.update(settings)
        step(x)


def a_schedule_inside(wrap, layers, optimizer, x):
    step = whole_step(wrap, layers, optimizer)
    halve = wrap(lambda: setattr(optimizer, "lr", optimizer.lr / 2))
    for rate in (0.1, 0.2):
        optimizer.lr = rate
        halve()
        step(x)


def a_second_optimiser(wrap, layers, optimizer, x):
    clip = wrap(lambda: nn.utils.clip_grad_norm_(layers.parameters(), 1))
    accumulate = wrap(lambda: layers[0](x).sum().backward())
    for _ in range(3):
        accumulate(), clip()
        gg.optim.SGD(layers.parameters()).zero_grad()
        assert clip().item() == 0
    accumulate()


@pytest.mark.parametrize(
    "script",
    [
        freezing,
        freezing_inside,
        a_parameter_that_nothing_wrote,
        accumulation,
        changing_settings,
        a_schedule_inside,
        a_second_optimiser,
    ],
)
def test_training_compiled_equals_eager(backend, script):
    with gg.use_backend("numpy"):
        expected = trained(lambda function: function, script)
    assert_allclose(trained(gg.compile, script), expected, rtol=1e-4, atol=1e-5)


def test_a_new_learning_rate_needs_no_new_plan(x):
    weight = gg.zeros(3, requires_grad=True)
    optimizer = gg.optim.SGD([weight], lr=1)
    step = gg.compile(lambda: (optimizer.zero_grad(), (weight * x).sum().backward(), optimizer.step()))
    step()
    optimizer.lr = 2
    step()
    optimizer.param_groups[0].update(lr=3)
    step()
    assert weight.tolist() == [-6, -12, -18] and len(step.plans) == 1


def test_actions_know_their_phase_module_and_line(x):
    model = nn.Sequential(nn.Linear(3, 3))
    optimizer = gg.optim.SGD(model.parameters())
    plan = gg.compile(lambda x: (model(x).tanh().sum().backward(), optimizer.step()), ["fuse"]).plan(x)
    products = [action.origin for action in plan.actions if action.op.name == "matmul"]
    assert [(at.phase, at.module, at.file) for at in products] == [
        (phase, model[0], __file__) for phase in ("forward", "backward")
    ]
    assert "update" in {action.origin.phase for action in plan.actions}


# Threads


@pytest.fixture
def pool():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(4) as threads:
        yield threads
    sys.setswitchinterval(interval)


@pytest.mark.parametrize(
    "change", [lambda held, x: held.__setitem__(0, held[0] + x), lambda held, x: held.append(x)]
)
def test_changing_an_argument_is_refused(change, x):
    with pytest.raises(gg.TraceError, match="changes a list"):
        gg.compile(change)([x], x)


def test_an_op_that_is_defined_again_is_used_from_then_on(backend, x, monkeypatch):
    monkeypatch.setattr(gg.registry.ops, "_loaded", dict(gg.registry.ops._loaded))

    class Outer(gg.Op, register=False):
        def forward(self, x):
            return gg.ops.redefined(x) + 1

    function = gg.compile(lambda x: gg.ops.redefined(x) + 1)
    for factor in (2, 3):
        type("Redefined", (gg.Op,), {"forward": lambda self, x, factor=factor: x * factor})
        assert function(x).tolist() == Outer()(x).tolist() == (x * factor + 1).tolist()


def test_a_dataclass_passes_through_as_it_is(x):
    @dataclasses.dataclass
    class Halved:
        value: object

        def __post_init__(self):
            self.value, self.gain = self.value / 2, 1

    function, given = gg.compile(lambda held: Halved(held.value * held.gain)), Halved(x)
    assert function(given).value.tolist() == (x / 4).tolist()
    given.gain = 4
    assert function(given).value.tolist() == x.tolist()


def test_threads_share_plans_and_weights_not_yet_drawn(backend, pool):
    def build():
        gg.manual_seed(0)
        return nn.Sequential(nn.Linear(512, 512), nn.Tanh(), nn.Linear(512, 3))

    model, twin = build(), build()
    functions = [model, gg.compile(model), gg.compile(model)]
    batches = [gg.randn(n % 2 + 2, 512) for n in range(30)]
    for batch, found in zip(batches, pool.map(lambda n: functions[n % 3](batches[n]), range(30))):
        assert_allclose(found, twin(batch), atol=1e-5)


def test_threads_never_share_a_random_draw(backend, pool):
    def draw(_):
        with gg.use_backend(backend):
            return tuple(gg.rand(4).tolist())

    assert len(set(pool.map(draw, range(100)))) == 100


def test_a_trace_and_no_grad_belong_to_one_thread(x, pool):
    weight, seen = gg.tensor(x, requires_grad=True), []

    def elsewhere():
        doubled = weight * 2
        seen.append((doubled.tolist(), doubled.requires_grad))

    gg.compile(gg.no_grad()(lambda: pool.submit(elsewhere).result()))()
    assert seen == [([2, 4, 6], True)]


def test_a_dict_whose_keys_are_attributes_is_an_argument_like_any_other():
    class Batch(dict):
        __getattr__ = dict.__getitem__

    assert gg.compile(lambda batch: Batch(y=batch.x * 2))(Batch(x=np.ones(2, np.float32))).y.tolist() == [
        2,
        2,
    ]


def test_a_subclass_of_ndarray_is_its_plain_values(backend):
    masked = np.ma.masked_greater(np.arange(6, dtype=np.float32), 3)
    assert gg.compile(lambda x: x.sum())(masked).item() == gg.tensor(masked).sum().item() == 15
