"""The inspection tools, against PyTorch, NumPy and sums done by hand."""

import json
import math
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import glassgrad as gg
from glassgrad import nn
from glassgrad.plugins import inspection
from glassgrad.plugins.inspection import specimens
from glassgrad.plugins.models.lm import LanguageModel
from glassgrad.plugins.models.tokenizers import Characters
from glassgrad.plugins.models.transformer import Transformer

X = np.random.default_rng(0).standard_normal((6, 8)).astype(np.float32)
AWKWARD = ["<script>", "$x^$", '"q"', "\\N\\", "&amp;"]


def network():
    gg.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4))


def step_of(model):
    def step(x):
        model.zero_grad()
        model(x).square().sum().backward()

    return step


def small(kind):
    with gg.use_backend("numpy"):
        gg.manual_seed(0)
        return specimens.small_model(kind, kind.examples[0])


def test_inspection_needs_no_heavy_library():
    code = "import sys, glassgrad.plugins.inspection, glassgrad.plugins.checks; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"hydra", "mlflow", "matplotlib", "graphviz", "numba"} & set(modules.split())


def test_stages_end_with_the_plan_that_compile_makes_and_leave_earlier_ones_alone():
    model = network()
    stages = inspection.stages(step_of(model), X, model=model)
    assert [stage.name for stage in stages] == ["recorded", *model.backend.passes]
    compiled = gg.compile(step_of(model)).plan(X)
    assert [str(a.op) for a in stages[-1].plan.actions] == [str(a.op) for a in compiled.actions]
    forward, backward = str(stages[0]).split("-- backward")
    assert "linear(input0, 0.weight, 0.bias)" in forward and "backward" not in forward
    assert "relu.backward" in backward and "fused" in str(stages[-1])
    assert not stages[0].plan.passes and all(p.grad is None for p in model.parameters())


def test_backward_steps_hold_pytorchs_gradients(torch):
    a, theirs = gg.tensor(X, requires_grad=True), torch.tensor(X, requires_grad=True)
    hidden = theirs.tanh()
    hidden.retain_grad()
    (hidden * hidden * 2).sum().backward()
    ours, seen = a.tanh(), []
    steps = inspection.backward_steps((ours * ours * 2).sum(), each=seen.append)
    assert seen == steps and [step.action.op.name for step in steps[-3:]] == ["mul", "mul", "tanh"]
    assert steps[-3].sent[1] is None
    np.testing.assert_allclose(steps[-1].received[0].numpy(), hidden.grad, rtol=1e-5)
    np.testing.assert_allclose(steps[-1].sent[0].numpy(), theirs.grad, atol=1e-5)
    np.testing.assert_allclose(a.grad.numpy(), theirs.grad, atol=1e-5)


# The graph


def labels(graph):
    return re.findall(r'^\s*n\d+ \[label="([^\\]*)', graph.source, re.MULTILINE)


def test_a_small_graph_has_every_node_and_every_share():
    w, x = gg.tensor(3.0, requires_grad=True), gg.tensor(2.0, requires_grad=True)
    y = w * x + x
    graph = inspection.graph(y, inspection.backward_steps(y), names={"w": w, "x": x, "y": y})
    assert labels(graph) == ["mul", "y = add"]
    assert sorted(re.findall(r'-> \w+ \[label=" (\d+) "', graph.source)) == ["1", "1", "2", "3"]
    assert r'"w\n3"' in graph.source and graph.source.count(r'"x\n2"') == 1


def test_a_transformer_is_grouped_by_module_and_any_module_opens():
    model = small(Transformer)
    loss = model.loss(specimens.batch_of(model, specimens.made_up(model, [3, 5])))
    closed, whole = inspection.graph(loss), inspection.graph(loss, depth=9)
    assert len(labels(closed)) <= 64 < len(labels(whole))
    assert labels(closed).count("attention (4,224 weights)") == 4
    assert '"cluster decoder.blocks.1"' in closed.source and "split" not in labels(closed)
    opened = inspection.graph(loss, depth=1, opened="decoder.blocks.1.attention")
    assert labels(opened).count("attention") == 1 and "encoder (25,472 weights)" in labels(opened)
    with pytest.raises(gg.UserError, match="no module at"):
        inspection.graph(loss, opened="decoder.blocks.7")


@pytest.mark.parametrize("name", AWKWARD)
def test_a_notebook_gets_svg_and_names_stay_text(dot, name):
    model, x = nn.Module(), gg.tensor(X, requires_grad=True)
    setattr(model, name, nn.Linear(8, 1))
    svg = inspection.graph(getattr(model, name)(x), names={name: x})._repr_mimebundle_()["image/svg+xml"]
    assert [text.text for text in ElementTree.fromstring(svg).findall(".//{*}text")].count(name) == 2


def test_without_graphviz_there_is_dot_text_or_a_clear_line(glassgrad, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.warns(UserWarning, match="`dot` program"):
        bundle = inspection.graph(gg.tensor(1.0, requires_grad=True) * 2)._repr_mimebundle_()
    assert bundle["text/plain"].startswith("digraph")
    assert "`dot` program" in glassgrad("inspect", "mlp", "--dot=g.svg", refused=True)
    glassgrad("inspect", "mlp", "--dot=g.dot")
    assert [path.name for path in Path().iterdir()] == ["g.dot"]


# Memory and time


def test_the_least_possible_arena_of_a_chain():
    def chain(x, w):  # two products are alive at a time, and the last goes to the caller
        return x @ w @ w @ w @ w

    arena = inspection.Arena(gg.compile(chain).plan(*[np.ones((16, 16), np.float32)] * 2))
    assert arena.live.tolist() == [1024, 2048, 2048, 1024]
    assert arena.figures() == {"state": 0, "arena": 2048, "least_possible": 2048, "without_reuse": 3072}
    assert sum(len(shapes.get_paths()) for shapes in arena.draw().axes[0].collections) == 3


def test_action_runners_make_one_replay(backend):
    model, twin = network(), network()
    step_of(twin)(gg.tensor(X))
    for runner in backend.action_runners(gg.compile(step_of(model)).plan(X), [X]):
        runner()
    for ours, theirs in zip(model.parameters(), twin.parameters()):
        np.testing.assert_allclose(ours._grad.numpy(), theirs.grad.numpy(), atol=1e-5)


def test_a_profile_counts_by_layer_and_phase_and_changes_nothing(backend):
    model = network()
    optimiser, before = gg.optim.SGD(model.parameters(), lr=0.1), model.state_dict()

    def step(x):
        step_of(model)(x)
        optimiser.step()

    profile = inspection.profile(step, X, model=model, repeats=1)

    def flops(layer, phase):
        return sum(cost.flops for cost in profile.costs if (cost.layer, cost.phase) == (layer, phase))

    assert flops("0", "forward") == 2 * 6 * 8 * 16 + 6 * 16  # the product, and the bias
    assert 2 * 2 * 6 * 16 * 4 <= flops("2", "backward") < 2.1 * 2 * 6 * 16 * 4  # two products
    assert [row["layer"] for row in profile.by_layer()] == ["0", "1", "2", "(top level)", "(optimiser)"]
    assert {"linear", "relu", "sgd_update"} <= {row["op"] for row in profile.by_op()}
    assert sum(row["share"] for row in profile.by_op()) == pytest.approx(1)
    np.testing.assert_equal(model.state_dict(), before)


def test_a_profile_counts_only_the_keys_that_attention_sees():
    def attend(x, stop):
        return nn.functional.attention(x, x, x, nn.Span(0, stop))

    costs = inspection.profile(attend, X.reshape(1, 6, 2, 4), np.arange(1, 7), repeats=1).costs
    assert [cost.flops for cost in costs if cost.op == "attention"] == [21 * 2 * (2 * 4 + 2 * 4)]


def test_a_profile_counts_the_products_of_a_quantised_model():
    model = specimens.small_model(LanguageModel, LanguageModel.examples[0]).quantize("int8")
    costs = inspection.profile(model, np.ones((1, 5), np.int32), repeats=1).costs
    flops = sum(cost.flops for cost in costs if cost.layer == "decoder.blocks.0.feed_forward.up")
    assert flops == pytest.approx(2 * 5 * 32 * 128, rel=0.05)


# Watching


def figures(values):
    return {
        "mean": values.mean(),
        "std": values.std(),
        "min": values.min(),
        "max": values.max(),
        "nonfinite": 0,
    }


@pytest.mark.parametrize(("name", "compiled"), [("numpy", False), ("numpy", True), ("cpu", True)])
def test_watched_figures_are_numpys_over_all_calls_since_the_last_read(name, compiled):
    with gg.use_backend(name):
        model = network()
        weights, batches = model.state_dict(), [X, 3 * X + 50]
        with inspection.Watch(model, ["0", "2.weight"]) as watch:

            def step(x):
                step_of(model)(x)
                watch.note_parameters()

            run = gg.compile(step) if compiled else step
            for batch in batches:
                run(gg.tensor(batch))
            found, after = watch.read(), watch.read()

    hidden = np.stack(batches).astype(float) @ weights["0.weight"].T + weights["0.bias"]
    d_out = 2 * (hidden.clip(0) @ weights["2.weight"].T + weights["2.bias"])
    expected = {
        "0/value": hidden,
        "0/gradient": d_out @ weights["2.weight"] * (hidden > 0),
        "2.weight/value": weights["2.weight"],
        "2.weight/gradient": d_out.mT @ hidden.clip(0),
    }
    flat = {f"{path}/{key}": x for path, values in expected.items() for key, x in figures(values).items()}
    assert found == pytest.approx(flat, rel=1e-4, abs=1e-6) and not after


def test_values_that_are_not_finite_are_counted_apart():
    with gg.use_backend("numpy"):
        model = nn.Sequential(nn.Identity())
        watch = inspection.Watch(model, "*")
        model(gg.tensor([1.0, 3.0, math.nan, -math.inf]))
        assert list(watch.read().values()) == pytest.approx([2, 1, 1, 3, 0.5])
        model(gg.tensor([math.nan]))
        assert watch.read() == {"0/value/nonfinite": 1}


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_vanishing_and_exploding_values_have_their_true_deviation(backend, size):
    model = nn.Sequential(nn.Identity())
    watch = inspection.Watch(model, "0")
    gg.compile(model)(X * np.float32(size))
    assert watch.read()["0/value/std"] / size == pytest.approx(X.std(), rel=1e-4)


def test_a_closed_watch_costs_nothing_and_an_open_one_reaches_an_old_function():
    with gg.use_backend("numpy"):
        model = network()
        step = gg.compile(step_of(model))
        step(X)
        plain = step.plan(X)
        with inspection.Watch(model, "1") as watch:
            step(X)
            assert watch.read()["1/value/min"] == 0 and len(step.plan(X).actions) > len(plain.actions)
        step(X)
        assert step.plan(X) is plain and not watch.read()


# Attention


def test_attention_maps_are_pytorchs_weights(torch):
    model = small(LanguageModel)
    for parameter in model.parameters():
        parameter.assign(parameter.numpy() * 8)  # or every weight is nearly the same
    layer, inputs = model.decoder.blocks[1].attention, []
    handle = layer.register_forward_hook(lambda module, args, output: inputs.append(args[0].numpy()))
    model(np.array([model.tokenizer.encode("a cat")]))
    handle.remove()
    theirs = torch.nn.MultiheadAttention(32, 2, batch_first=True)
    theirs.in_proj_weight.data, theirs.in_proj_bias.data = (
        torch.tensor(p.numpy()) for p in layer.qkv.parameters()
    )
    x, future = torch.tensor(inputs[0]), torch.ones(5, 5).triu(1).bool()
    expected = theirs(x, x, x, attn_mask=future, average_attn_weights=False)[1].detach()[0]

    _, found = inspection.attention_maps(model, "a cat")
    assert found.layer == "decoder.blocks.1.attention" and found.queries == found.keys == list("a␣cat")
    np.testing.assert_allclose(found.weights, expected, atol=1e-4)
    assert model.training


def test_a_translators_maps_have_the_right_sentence_on_each_side():
    maps = {each.layer: each for each in inspection.attention_maps(small(Transformer), "cat", target="le")}
    source, target = ["c", "a", "t", "<end>"], ["<begin>", "l", "e"]
    sides = {"encoder.blocks.0.attention": (source, source), "decoder.blocks.1.cross": (target, source)}
    for layer, (queries, keys) in (sides | {"decoder.blocks.0.attention": (target, target)}).items():
        assert (maps[layer].queries, maps[layer].keys) == (queries, keys)
        np.testing.assert_allclose(maps[layer].weights.sum(-1), np.ones((2, len(queries))), atol=1e-5)
    first_head = inspection.draw_attention([maps["decoder.blocks.1.cross"]]).axes[0]
    assert [label.get_text() for label in first_head.get_xticklabels()] == source


def test_a_translation_too_long_to_label_is_cut(monkeypatch):
    monkeypatch.setattr(Transformer, "translate", lambda model, text: "la " * 30)
    assert inspection.attention_maps(small(Transformer), "cat")[-1].weights.shape == (2, 65, 4)


def test_tokens_stay_text_in_a_heat_map():
    with gg.use_backend("numpy"):
        model = LanguageModel.for_tokenizer(Characters("$\\\a\n"), **LanguageModel.examples[0])
    found = inspection.attention_maps(model, "$\\\a\n")[0]
    assert found.keys == ["$", "\\", "\\x07", "\\n"]
    awkward = inspection.AttentionMap("$x^$", np.ones((1, 5, 5)), AWKWARD, AWKWARD)
    inspection.draw_attention([awkward]).savefig("map.png")  # read as mathematics, `$x^$` would raise


# The command


def test_every_view_of_a_saved_model(glassgrad):
    small(LanguageModel).save("model")
    flags = [
        "--passes",
        "--memory",
        "--profile",
        "--dot=g.dot",
        "--arena=arena.png",
        "--attention=hi",
        "--json",
    ]
    views = json.loads(glassgrad("inspect", "model", "--backend=numpy", "--batch=1", "--length=4", *flags))
    assert [stage["stage"] for stage in views["passes"]] == [
        "recorded",
        *gg.registry.backends["numpy"].passes,
    ]
    assert (
        0 < views["memory"]["least_possible"] <= views["memory"]["arena"] < views["memory"]["without_reuse"]
    )
    assert "decoder.blocks.1.feed_forward.up" in {row["layer"] for row in views["profile"]["layers"]}
    assert views["attention"][0]["keys"] == ["h", "i"]
    assert Path("g.dot").read_text("utf-8").startswith("digraph")
    assert all(Path(name).read_bytes().startswith(b"\x89PNG") for name in ("arena.png", "attention.png"))


def test_the_text_views_of_a_model_by_name(glassgrad):
    assert re.search(r"parameters +23,860", glassgrad("inspect", "mlp"))
    listing = glassgrad("inspect", "mlp", "--actions")
    assert listing.count("-- update") == 2 and "-- backward" not in glassgrad(
        "inspect", "mlp", "--actions", "--inference"
    )
    number = re.search(r"(\d+)  \S+ = fused\[add", listing)[1]
    as_run = listing.partition("== as run")[2]
    assert glassgrad("inspect", "mlp", "--passes").endswith(as_run)
    head, source = glassgrad("inspect", "mlp", "--kernel", number).split("\n", 1)
    assert head.removeprefix("# ") in as_run and source.startswith("def kernel(")


def test_a_quantised_model_is_inspected_without_backward(glassgrad):
    small(LanguageModel).quantize("int8").save("model")
    listing = glassgrad("inspect", "model", "--actions")
    assert "quantized_linear" in listing and "-- backward" not in listing
    assert "no graph" in glassgrad("inspect", "model", "--dot=g.dot", refused=True)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["mlp", "--attention=hi"], "reads no text"),
        (["lm", "--attention="], "has 0"),
        (["lm", "--attention=hi", "--layer=encoder", "--backend=numpy"], "choose from decoder.blocks.0"),
        (["mlp", "--kernel=999"], "no action 999"),
        (["mlp", "--kernel=0", "--backend=numpy"], "generates no kernels"),
        (["mlp", "--arena=notes.txt"], "must end in"),
        (["mlp", "--dot=notes.txt"], "must end in"),
        (["mlp", "--batch=0"], "at least 1"),
        (["mlp", "--batch=5000"], "at most"),
        (["mlp", "--arena=a.png", "--dot=nowhere/g.dot"], "no folder nowhere"),
        (["transformer", "--target=le"], "option of --attention"),
        (["mlp", "--dot=g.dot", "--out=g.png"], "--out is an option of --attention"),
        (["mlp", "--actions", "--depth=1"], "option of the summary and of --dot and of --profile"),
        (["mlp", "--layer=head"], "option of --dot and of --attention"),
    ],
)
def test_a_view_that_cannot_be_had_is_refused(glassgrad, arguments, reason):
    assert reason in glassgrad("inspect", *arguments, refused=True)
    assert not list(Path().iterdir())
