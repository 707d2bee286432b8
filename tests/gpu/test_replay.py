"""What the host asks of the device, and when it hears that something has gone wrong."""

import numpy as np
import pytest

import glassgrad as gg
from glassgrad import testing
from glassgrad.plugins import inspection
from glassgrad.plugins.backends.cuda import link


def ones(*shape):
    return np.ones(shape, np.float32)


def learner(width=4):
    layer = gg.nn.Linear(width, width)
    optimiser = gg.optim.SGD(layer.parameters(), lr=0.1)

    @gg.compile
    def step(x, y):
        optimiser.zero_grad()
        (layer(x) - y).square().mean().backward()
        return optimiser.step()

    return layer, step


def test_a_step_is_one_graph_and_the_host_does_not_wait(device):
    _, step = learner()
    for _ in range(2):
        step(ones(3, 4), ones(3, 4)).item()
    device.calls.clear()
    norms = [step(ones(3, 4), ones(3, 4)) for _ in range(5)]
    # The copies: the batch in, the results out, and the verdict on the gradient. Results are new memory.
    assert +device.calls == {"graph": 5, "copy": 15, "allocate": 5}
    assert np.all(np.diff([norm.item() for norm in norms]) < 0)


def test_a_decoding_step_is_one_graph_for_each_cache(device):
    @gg.compile
    def add(total, x):
        total.assign(total + x)

    totals = [gg.State(ones(4) * start) for start in range(3)]
    for number in range(4):
        device.calls.clear()
        for total in totals:
            add(total, ones(4) * number)
    assert (device.calls["graph"], device.calls["launch"]) == (3, 0)
    assert [total.tolist() for total in totals] == [[6] * 4, [7] * 4, [8] * 4]


def test_graphs_follow_the_arena_when_it_moves(simulated):
    backend = simulated()
    small = gg.compile(lambda x: (x @ x).sum())
    with gg.use_backend(backend):
        before = [small(ones(4, 4)) for _ in range(3)]
        backend.link.arena(backend.link._arena_bytes + 1, "")
        after = [small(ones(4, 4) * 2) for _ in range(3)]
        assert [x.item() for x in before + after] == [64] * 3 + [256] * 3


def test_a_batch_may_change_as_soon_as_the_call_returns(gpu):
    double, batch, results = gg.compile(lambda x: x * 2), ones(8), []
    for number in range(3 * link.SLOTS):
        batch[:] = number
        results.append(double(batch))
    assert [x.numpy()[-1] for x in results] == list(range(0, 6 * link.SLOTS, 2))


def test_arrays_larger_than_the_pinned_buffers(gpu):
    values = np.arange(link.SLOTS * link.SLOT_BYTES // 8 + 3)[::-1]
    np.testing.assert_array_equal(gg.tensor(values).numpy(), values, strict=True)


def test_a_value_read_from_state_keeps_it(gpu):
    state = gg.State(ones(2, 3))
    before, view = state.detach(), state.T
    gg.compile(lambda: state.assign(state + 1))()
    state.assign(state * 3)
    assert (before.numpy().max(), view.numpy().max(), state.numpy().min()) == (1, 1, 6)


def test_a_bad_gradient_stops_the_weights_until_the_host_has_heard(gpu):
    layer, step = learner()
    step(ones(3, 4), ones(3, 4))
    weights = layer.state_dict()
    step(ones(3, 4) * np.inf, ones(3, 4))
    later = step(ones(3, 4), ones(3, 4))
    with pytest.raises(FloatingPointError):
        later.item()
    np.testing.assert_equal(layer.state_dict(), weights)
    step(ones(3, 4), ones(3, 4))
    assert (layer.weight.numpy() != weights["weight"]).all()


def test_an_eager_step_raises_at_once(gpu):
    layer = gg.nn.Linear(4, 4)
    optimizer = gg.optim.SGD(layer.parameters())
    (layer(ones(3, 4)) * np.inf).sum().backward()
    with pytest.raises(FloatingPointError):
        optimizer.step()


def test_a_loop_that_reads_nothing_still_hears(gpu):
    _, step = learner()
    with pytest.raises(FloatingPointError):
        for _ in range(1000):
            step(ones(3, 4) * np.nan, ones(3, 4))


@pytest.mark.parametrize("bad", [-1, 5, 2**32])
@pytest.mark.parametrize("verb", ["take_rows", "put_rows", "add_rows"])
def test_an_index_out_of_range(verb, bad, gpu):
    def use(table, rows):
        return getattr(gg.ops, verb)(table, rows, *[gg.ones(2, 4)] * (verb != "take_rows"))

    table, message = gg.tensor(ones(5, 4)), f"{bad} is not between 0 and 4"
    with pytest.raises(IndexError, match=message):
        use(table, np.array([1, bad]))
    with pytest.raises(IndexError, match=message):
        gg.compile(use)(table, np.array([1, bad])).numpy()
    assert use(table, np.array([1, 2])).numpy().min() == 1


def test_running_out_of_memory_gives_the_planned_size(device, monkeypatch):
    monkeypatch.setattr(device, "capacity", 50e6)
    outer = gg.compile(lambda x: (x @ x.T).sum())
    with pytest.raises(
        gg.UserError, match=r"no room for a plan with an arena of 400\.\d MB.*reduce the batch"
    ):
        outer(ones(10_000, 2))
    assert outer(ones(3, 2)).item() == 18


def test_a_bias_is_added_by_the_product(device):
    x, weight, bias = (np.random.default_rng(0).random(shape, np.float32) for shape in [(2, 3, 4), (5, 4), 5])
    found = gg.compile(gg.ops.linear)(x, weight, bias)
    testing.assert_close(found.numpy(), x @ weight.T + bias)
    assert device.products[-1].bias_alignment and (device.calls["multiply"], device.calls["launch"]) == (1, 0)


def test_a_profile_counts_a_product_with_its_bias(device):
    costs = inspection.profile(gg.ops.linear, ones(3, 4), ones(5, 4), ones(5), repeats=1).costs
    assert [(cost.op, cost.flops) for cost in costs] == [("linear", 2 * 3 * 4 * 5 + 3 * 5)]


def test_a_bias_off_a_16_byte_boundary_is_added_by_a_loop(device):
    found = gg.compile(lambda x, biases: x @ x + biases[1:5])(ones(4, 4), np.arange(6, dtype=np.float32))
    assert found.tolist() == [[5, 6, 7, 8]] * 4 and not device.products[-1].bias_alignment


def test_ranks_add_up_between_two_graphs(device, two_ranks):
    total = gg.State(ones(3))
    step = gg.compile(lambda x: total.assign(total + gg.ops.all_reduce(x * 2) / 2))
    for _ in range(3):
        device.calls.clear()
        step(np.arange(3, dtype=np.float32))
    assert +device.calls == {"copy": 1, "graph": 2, "all_reduce": 1, "allocate": 1}
    assert total.tolist() == [16, 19, 22]
    kept = gg.tensor(ones(6))
    assert gg.ops.all_reduce(kept[::2]).tolist() == [11] * 3 and kept.tolist() == [1] * 6


def test_one_state_takes_a_changed_copy_of_another(gpu):
    old, new = gg.State(ones(3, 2)), gg.State(ones(3, 2) * 0)
    gg.compile(lambda rows: new.assign(gg.ops.put_rows(old, rows, gg.zeros(1, 2))))(np.array([1]))
    assert (old.numpy().min(), new.numpy()[:, 0].tolist()) == (1, [1, 0, 1])


def test_bf16_activations_that_only_feed_products_are_never_stored_wide(simulated):
    with gg.use_backend(simulated("bf16")):
        plan = gg.compile(lambda x, w: x.tanh() @ w).plan(ones(64, 32), ones(32, 32))
    assert plan.arena_bytes == 2 * (64 * 32 + 32 * 32)


def test_a_plan_can_be_read_and_run_an_action_at_a_time(device):
    backend, total = gg.get_backend(), gg.State(ones(4, 4))
    plan = gg.compile(lambda x: total.assign((x @ x).exp())).plan(ones(4, 4))
    product, loop = (backend.kernel_source(plan, action) for action in plan.actions)
    assert "cuBLASLt" in product and "exp(" in loop
    for run in backend.action_runners(plan, [ones(4, 4)]):
        run()
    testing.assert_close(total.numpy(), ones(4, 4) * np.exp(4))
