"""`glassgrad check` passes what is right, and finds a planted bug of each kind."""

import json
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import glassgrad as gg
from glassgrad import nn
from glassgrad.plugins.backends.cpu.launch import Launch
from glassgrad.plugins.backends.kernels import Kernel
from glassgrad.plugins.backends.reference import NumpyBackend
from glassgrad.plugins.checks import check, check_all, inventory
from glassgrad.plugins.models.lm import LanguageModel
from glassgrad.plugins.models.mlp import MLP
from glassgrad.plugins.models.transformer import Transformer


def outcomes(plugin, status, backends=("numpy",)):
    return {finding.check: finding for finding in check(plugin, backends) if finding.status == status}


def failures(plugin, backends=("numpy",)):
    return outcomes(plugin, "failed", backends)


def test_the_built_in_models_pass(glassgrad):
    findings = json.loads(glassgrad("check", "transformer", "lm", "gpt2", "mlp", "--json"))
    assert len(findings) == 4 * 8
    assert {(x["name"], x["check"]) for x in findings if x["status"] != "passed"} == {
        ("mlp", "no look at the future"),
        ("mlp", "cache equals full pass"),
    }


def test_the_built_in_ops_and_the_reference_pass(glassgrad):
    findings = json.loads(glassgrad("check", *gg.registry.ops, "numpy", "--backend=numpy", "--json"))
    passed = {(x["name"], x["check"]) for x in findings if x["status"] == "passed"}
    assert {("numpy", f"op {name}") for name in gg.registry.ops} <= passed
    assert {("mul", "broadcasting"), ("attention", "gradient"), ("eq", "compiled")} <= passed


# Ops


class Product(gg.Op, register=False):
    examples = [gg.Example((3, 4), (3, 4))]

    def forward(self, a, b):
        return a * b

    def backward(self, grad, out, a, b):
        return grad * b, grad * a


def test_a_wrong_gradient_is_named_with_its_line():
    class Swapped(Product):
        def backward(self, grad, out, a, b):
            return grad * b, grad * b

    assert not failures(Product)
    found = failures(Swapped)["gradient"]
    assert "example 0, swapped([3, 4], [3, 4]): the gradient of input 1" in found.detail
    assert found.where == f"{__file__}:{Swapped.backward.__code__.co_firstlineno}"


def test_a_gradient_that_is_only_wrong_when_broadcasting():
    class Averages(Product):
        def backward(self, grad, out, a, b):
            return grad * b, grad * a * (b.numel() / out.numel())

    (found,) = failures(Averages).values()
    assert found.check == "broadcasting" and "input 1 cut to [1, 4]" in found.detail


def test_an_op_that_branches_on_a_value_fails_compiled_at_that_line():
    class Branches(Product):
        def forward(self, a, b):
            return a * b if a.sum().item() else a

    found = failures(Branches)
    assert "gradient" not in found and "TraceError" in found["compiled"].detail
    assert found["compiled"].where.endswith(f":{Branches.forward.__code__.co_firstlineno + 1}")


def test_a_primitive_that_ignores_strides():
    class Doubles(gg.op.Pointwise):
        examples = [gg.Example((3, 4))]

        def reference(self, xp, x):
            return 2 * x.ravel("K").reshape(x.shape)

    (found,) = failures(Doubles).values()
    assert found.check == "backend numpy" and "strided" in found.detail


def test_an_op_that_overflows_only_in_float32():
    class Softplus(gg.Op):
        examples = [gg.Example(np.array([1.0, 100.0]))]

        def forward(self, x):
            return (1 + x.exp()).log()

        def backward(self, grad, out, x):
            return grad * x.sigmoid()

    assert failures(Softplus, ["cpu"]).keys() == {"backend cpu"}


def test_a_surrogate_gradient_must_be_declared():
    class Rounds(gg.Op):
        examples = [gg.Example((3, 4))]

        def forward(self, x):
            return gg.ops.floor(x + 0.5)

        def backward(self, grad, out, x):
            return grad

    class StraightThrough(Rounds):
        surrogate = True

    assert failures(Rounds).keys() == {"gradient"}
    assert not failures(StraightThrough)
    assert "surrogate" in outcomes(StraightThrough, "skipped")["gradient"].detail


def test_an_op_without_examples_does_not_pass():
    class Untested(Product):
        examples = ()

    assert "no examples" in failures(Untested)["examples"].detail


# Models

SMALL = [{"width": 16, "heads": 2, "blocks": 1, "context": 16}]


def test_a_language_model_that_sees_one_token_ahead():
    class Peeks(LanguageModel):
        name, examples = "peeks", SMALL

        def decode(self, ids, positions=None, caches=()):
            positions = gg.arange(ids.shape[-1]).unsqueeze(0) if positions is None else positions
            return self.decoder(self.embedding(ids), nn.Span(0, positions + 2))

    found = failures(Peeks)["no look at the future"]
    assert "token at position 1 moves the logits at position 0" in found.detail


def test_a_translator_whose_decoder_is_not_causal():
    class Peeks(Transformer):
        name = "peeks"
        examples = [{"width": 16, "heads": 2, "encoder_blocks": 1, "decoder_blocks": 1}]

        def batch(self, sources, targets):
            batch = super().batch(sources, targets)
            stops = batch.target.stop
            last = np.array([stops[batch.target.start == start].max() for start in batch.target.start])
            return batch._replace(target=batch.target._replace(stop=last))

    assert failures(Peeks).keys() == {"no look at the future", "cache equals full pass"}


def test_dropout_that_stays_on():
    class Drops(MLP):
        name = "drops"

        def forward(self, x):
            return super().forward(nn.functional.dropout(x, 0.5, training=True))

    assert "dropout" in failures(Drops)["repeatable in eval mode"].detail


def test_a_loss_that_counts_padding():
    class Pads(LanguageModel):
        name, examples = "pads", SMALL

        def batch(self, windows, rows=None):
            batch = super().batch(windows, rows)
            return batch._replace(weight=np.ones_like(batch.weight))

    assert failures(Pads).keys() == {"no effect of padding"}


def test_a_cache_that_is_off_by_one():
    class Shifts(LanguageModel):
        name, examples = "shifts", SMALL

        def decode(self, ids, positions=None, caches=()):
            return super().decode(ids, positions - 1 if caches and ids.shape[1] == 1 else positions, caches)

    (found,) = failures(Shifts).values()
    assert found.check == "cache equals full pass" and "at position 2" in found.detail


def test_a_parameter_that_is_cut_off():
    class Detaches(MLP):
        name = "detaches"

        def forward(self, x):
            return self.head(self.layers[0](x).relu().detach())

    found = failures(Detaches)["every parameter gets a gradient"]
    assert "no gradient reaches layers.0.weight, layers.0.bias" in found.detail


def test_a_softmax_before_the_cross_entropy():
    class Squashes(MLP):
        name = "squashes"

        def forward(self, x):
            return super().forward(x).softmax(-1)

    assert failures(Squashes).keys() == {"overfits one batch"}


def test_a_random_tensor_that_is_not_saved():
    class Forgets(MLP):
        name = "forgets"

        def __init__(self, config):
            super().__init__(config)
            self.shift = gg.randn(config.classes)

        def forward(self, x):
            return super().forward(x) + self.shift

    assert failures(Forgets).keys() == {"survives save and load"}


def test_a_loss_that_cannot_be_compiled():
    class Reads(MLP):
        name = "reads"

        def forward(self, x):
            logits = super().forward(x)
            return logits - logits.amax().item()

    assert failures(Reads).keys() == {"compiled equals eager", "overfits one batch"}


# Backends and kernels


def test_a_backend_with_one_wrong_primitive():
    class Sloppy(NumpyBackend):
        name = "sloppy"

        def execute(self, op, inputs):
            results = super().execute(op, inputs)
            if op.name == "erf":
                results[0].array *= 1.01
            return results

    assert failures(Sloppy).keys() == {"op erf", "op gelu"}


def test_a_backend_that_cannot_run_here_is_listed_and_skipped(glassgrad):
    class Absent(NumpyBackend):
        name = "absent"

        def __init__(self):
            raise gg.UserError("there is no such device")

    assert "absent: unavailable: there is no such device" in glassgrad("plugins")
    assert "skipped backend absent" in (out := glassgrad("check", "absent")) and "no such device" in out
    assert "no such device" in outcomes(Product, "skipped", ["absent"])["backend absent"].detail
    with pytest.raises(gg.UserError, match="no such device"):
        list(check_all(["mlp"], ["absent"]))


def test_a_backend_that_crashes_as_it_starts_is_broken_and_not_skipped():
    class Crashes(NumpyBackend):
        name = "crashes"

        def __init__(self):
            raise KeyError("oops")

    assert failures(Crashes).keys() == {"starts"}
    assert next(x.status for x in inventory() if x.name == "crashes") == "broken"


def test_a_kernel_that_forgets_the_last_element():
    source = """
def kernel(args, part, scratch):
    x, y = pointer(args[0], float32), pointer(args[1], float32)
    for at in range(args[2]):
        y[at] = abs(x[at]) if at < args[2] - 1 else 0
"""

    class Short(Kernel):
        name = "cpu.abs"

        def launches(self, plan, action, threads):
            yield Launch(source, [*action.inputs, *action.outputs, action.outputs[0].numel()])

    class Fresh(gg.registry.backends["cpu"]):  # the shared one would remember the bad kernel
        pass

    gg.registry.backends.define("fresh", Fresh)
    Short.name = "fresh.abs"
    assert "example 0, abs([3, 19])" in failures(Short)["agrees with the reference"].detail


def test_a_kernel_that_is_never_used_does_not_pass():
    class Idle(Kernel):
        name = "numpy.relu"

        def launches(self, plan, action, threads):
            return []

    assert "none of the examples" in failures(Idle)["agrees with the reference"].detail


def test_a_broken_package_is_reported_and_stops_nothing_else():
    (info := Path("broken-1.0.dist-info")).mkdir()
    (info / "METADATA").write_text("Name: broken\nVersion: 1.0\n", encoding="utf-8")
    points = "[glassgrad.ops]\nlost = no:Lost\nsilu = no:Silu\n[glassgrad.kernels]\ncpu.relu = no:Relu\n"
    (info / "entry_points.txt").write_text(points, encoding="utf-8")
    code = """
from glassgrad.experiments.cli import main
main(["plugins"])
main(["check", "lost", "relu", "--backend=cpu"])
"""
    environment = os.environ | {"PYTHONPATH": "."}
    ended = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert ended.returncode == 1 and "lost: broken" in ended.stdout
    assert "both broken and glassgrad" in ended.stdout
    assert "FAILED  op lost" in ended.stdout and "ok      op relu" in ended.stdout


# Marking

CUBE = """
import glassgrad as gg
print("a student's own output")

class Cube(gg.Op):
    examples = [gg.Example((3, 4))]

    def forward(self, x):
        return x * x * x

    def backward(self, grad, out, x):
        return {}
"""


def test_submissions_with_one_class_name_are_marked_apart(glassgrad):
    submissions = {
        "right.py": CUBE.format("grad * 3 * x * x"),
        "wrong.py": CUBE.format("grad * 2 * x * x"),
        "typo.py": CUBE.format("grad * 3 * y"),
        "syntax.py": CUBE.format("grad *"),
        "exits.py": "import os; os._exit(0)",
        "quits.py": "\nraise SystemExit",
        "imports.py": "import syntax",
        "parses.py": "import sys; assert len(sys.argv) == 1" + CUBE.format("grad * 3 * x * x"),
        "relu.py": CUBE.format("grad").replace("Cube", "Relu"),  # checked in place of the built-in one
        "empty.py": "",
        "jobless.py": "import glassgrad as gg\nclass Jobless(gg.Model): pass",
    }
    for name, text in submissions.items():
        Path(name).write_text(text, encoding="utf-8")
    findings = json.loads(glassgrad("check", *submissions, "--backend=numpy", "--json", status=1))
    first = {x["file"]: (x["check"], x["where"]) for x in findings[::-1] if x["status"] == "failed"}
    assert {x["file"] for x in findings} == submissions.keys()
    assert first == {
        "wrong.py": ("gradient", "wrong.py:11"),
        "typo.py": ("gradient", "typo.py:12"),
        "syntax.py": ("loads", "syntax.py:12"),
        "relu.py": ("gradient", "relu.py:11"),
        "exits.py": ("finishes", ""),
        "quits.py": ("loads", "quits.py:2"),
        "imports.py": ("loads", "imports.py:1"),
        "empty.py": ("loads", ""),
        "jobless.py": ("builds", "jobless.py:2"),
    }


def test_a_verdict_names_what_was_skipped_and_tells_a_failure_once(glassgrad):
    Path("half.py").write_text(CUBE[: CUBE.index("def backward")], encoding="utf-8")
    Path("typo.py").write_text(CUBE.format("grad").replace("x * x * x", "y"), encoding="utf-8")
    out = glassgrad("check", "half.py", "typo.py", "--backend=numpy", status=1)
    assert "op cube in half.py: 2 passed, 2 skipped (gradient, broadcasting)" in out
    assert "gradient, compiled, backend numpy: failed at typo.py:9" in out and out.count("NameError") == 1


def test_what_a_submission_prints_is_not_kept(glassgrad):
    Path("loud.py").write_text("for _ in range(50): print('x' * 2**20)", encoding="utf-8")
    tracemalloc.start()
    try:
        glassgrad("check", "loud.py", status=1)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 25 * 2**20


def test_a_submission_that_hangs_is_stopped(glassgrad):
    Path("hangs.py").write_text("import time; time.sleep(600)", encoding="utf-8")
    assert "still running after 0.5 s" in glassgrad("check", "hangs.py", "--timeout=0.5", status=1)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["tanh", "Relu"], "did you mean relu"),
        (["missing.py"], "missing.py does not exist"),
        (["."], "name *.py"),
        (["relu", "--backend=tpu"], "no backend is named 'tpu'"),
    ],
)
def test_a_mistyped_name_is_refused(glassgrad, arguments, reason):
    assert reason in glassgrad("check", *arguments, refused=True)
