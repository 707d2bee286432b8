"""Look inside one training step of a model, on made-up data. With no view chosen, summarise it."""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import glassgrad as gg
from glassgrad import UserError
from glassgrad.experiments.commands import flags
from glassgrad.experiments.console import log
from glassgrad.experiments.memory import check_memory
from glassgrad.plugins import inspection
from glassgrad.plugins.inspection import specimens
from glassgrad.plugins.inspection.graphs import NO_DOT
from glassgrad.plugins.models.options import check_count

PICTURES = (".png", ".svg", ".pdf")
GRAPHS = (".dot", ".gv", *PICTURES)
MOST_EXAMPLES = 4096
VIEWS = ("actions", "passes", "kernel", "dot", "memory", "arena", "profile", "attention")
OPTIONS = {  # that only some views read, and those views
    "depth": ("summary", "dot", "profile"),
    "layer": ("dot", "attention"),
    "target": ("attention",),
    "out": ("attention",),
}
View = tuple[str, Any]  # as text, and for JSON


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the flags."""
    flags.add_model(parser)
    parser.epilog = "MODEL may also be a model's name, such as transformer or lm, for a small new one."
    add = parser.add_argument_group("views").add_argument
    add("--actions", action="store_true", help="the action queue, as recorded and as run")
    add("--passes", action="store_true", help="the queue before and after each pass")
    add("--kernel", type=int, metavar="N", help="the source of action N of the queue as run")
    add("--dot", type=Path, metavar="FILE", help="the graph: DOT text, or with Graphviz a .svg, .png or .pdf")
    add("--memory", action="store_true", help="the arena against the least possible")
    add("--arena", type=Path, metavar="FILE", help="a picture of the arena over time")
    add("--profile", action="store_true", help="time by layer and by op")
    add("--attention", metavar="TEXT", help="heat maps for a sentence, written to --out")
    add = parser.add_argument_group("options of the views").add_argument
    add("--batch", type=int, default=8, metavar="N", help="examples in the batch (default: 8)")
    add("--length", type=int, default=32, metavar="N", help="tokens in each (default: 32, or the context)")
    add("--inference", action="store_true", help="the forward pass alone")
    add("--depth", type=int, metavar="N", help="levels of modules in the summary, graph and profile")
    add("--layer", metavar="PATH", help="the module to open in the graph, or to draw heat maps of")
    add("--target", metavar="TEXT", help="a translation for --attention (default: the model's own)")
    add("--out", type=Path, metavar="FILE", help="for --attention (default: attention.png)")
    flags.add_json(parser)


def run(arguments: Namespace) -> None:
    """Print each view that was asked for."""
    given = {name for name, value in vars(arguments).items() if value is not None and value is not False}
    asked = [name for name in VIEWS if name in given] or ["summary"]
    for option, readers in OPTIONS.items():
        if option in given and set(asked).isdisjoint(readers):
            named = ("the summary" if view == "summary" else f"--{view}" for view in readers)
            raise UserError(f"--{option} is an option of {' and of '.join(named)}")
    _check_values(arguments)
    with gg.use_backend(arguments.backend):
        inspector = Inspector(arguments)
        views = {name: getattr(inspector, name)() for name in asked}
    if arguments.json:
        print(json.dumps({name: data for name, (_, data) in views.items()}))
    else:
        print("\n\n".join(text for text, _ in views.values()))


def _check_values(arguments: Namespace) -> None:
    check_count(batch=arguments.batch, length=arguments.length)
    if arguments.batch > MOST_EXAMPLES:
        raise UserError(f"--batch may be at most {MOST_EXAMPLES}, not {arguments.batch}")
    if arguments.depth is not None:
        check_count(depth=arguments.depth)
    for path, endings in ((arguments.arena, PICTURES), (arguments.out, PICTURES), (arguments.dot, GRAPHS)):
        if path and path.suffix not in endings:
            raise UserError(f"{path} must end in one of {', '.join(endings)}")
        if path and not path.parent.is_dir():
            raise UserError(f"there is no folder {path.parent} to write {path.name} in")


class Inspector:
    """A model and a batch, with a method for each view."""

    def __init__(self, arguments: Namespace) -> None:
        self.arguments = arguments
        if arguments.model in gg.registry.models and not Path(arguments.model).exists():
            kind = gg.registry.models[arguments.model]
            self.model = specimens.small_model(kind, options := specimens.examples_of(kind)[0])
            sizes = "".join(f", {key}={value}" for key, value in options.items())
            log.info("An untrained %s%s.", arguments.model, sizes)
        else:
            self.model = flags.load_model(arguments, "loss")
        self.model.train(not (arguments.inference or self.model.quantized()))  # which cannot be trained
        config = self.model.config
        longest = getattr(config, "context", getattr(config, "max_length", arguments.length + 1) - 1)
        self.lengths = [min(arguments.length, longest)] * arguments.batch
        self.batch = specimens.batch_of(self.model, specimens.made_up(self.model, self.lengths))

    @cached_property
    def step(self) -> Any:
        """The function of a batch that is being inspected."""
        return specimens.training_step(self.model) if self.model.training else gg.no_grad()(self.model.loss)

    @cached_property
    def stages(self) -> list[inspection.Stage]:
        """Its plan, from the recording to the last pass."""
        return inspection.stages(self.step, self.batch, model=self.model)

    def summary(self) -> View:
        """The parameters of each part, the actions after each pass, and memory."""
        parts: dict[str, int] = {}
        for name, parameter in self.model.named_parameters():
            part = ".".join(name.split(".")[:-1][: self.arguments.depth or 3]) or name
            parts[part] = parts.get(part, 0) + parameter.numel()
        counts = [(stage.name, len(stage.plan.actions)) for stage in self.stages]
        lines = [
            f"{name:<44}{count:>14,}" for name, count in {**parts, "parameters": sum(parts.values())}.items()
        ]
        lines += ["", "actions: " + ", ".join(f"{name} {count:,}" for name, count in counts)]
        data = {"parameters": parts, "actions": counts}
        if "memory" in self.stages[-1].plan.passes:
            text, data["memory"] = self.memory()
            lines += ["", text]
        return "\n".join(lines), data

    def actions(self) -> View:
        """The first and the last stage."""
        return self._listed([self.stages[0], replace(self.stages[-1], name="as run")])

    def passes(self) -> View:
        """Every stage."""
        return self._listed(self.stages)

    def _listed(self, stages: list[inspection.Stage]) -> View:
        data = [{"stage": stage.name, "actions": stage.listing()} for stage in stages]
        return "\n\n".join(map(str, stages)), data

    def kernel(self) -> View:
        """One action's generated code."""
        last, number = self.stages[-1], self.arguments.kernel
        source = inspection.kernel_source(last.plan, number)
        return f"# {last.listing()[number]}\n{source}", source

    def dot(self) -> View:
        """Write the graph. It is traced, so nothing is computed."""
        import graphviz

        if self.model.quantized():
            raise UserError("a quantised model has no gradients, and so no graph: use --actions")
        path, depth, layer, drawn = self.arguments.dot, self.arguments.depth, self.arguments.layer or "", []
        frozen = [p for p in self.model.parameters() if not p.requires_grad]

        def draw(batch: Any) -> None:
            loss = self.model.loss(batch)
            names = dict(self.model.named_parameters())
            drawn.append(inspection.graph(loss, names=names, depth=depth, opened=layer))

        self.model.requires_grad_(True)  # frozen layers belong in the picture too
        gg.compile(draw).plan(self.batch)
        for parameter in frozen:
            parameter.requires_grad_(False)
        try:
            content = drawn[0].pipe(path.suffix[1:]) if path.suffix in PICTURES else drawn[0].source.encode()
        except graphviz.ExecutableNotFound:
            raise UserError(f"{NO_DOT}; a .dot file needs none") from None
        path.write_bytes(content)
        return str(path), str(path)

    def memory(self) -> View:
        """The plan's sizes."""
        arena = inspection.Arena(self.stages[-1].plan)
        return str(arena), arena.figures()

    def arena(self) -> View:
        """Write the picture of the arena."""
        inspection.Arena(self.stages[-1].plan).draw().savefig(path := self.arguments.arena)
        return str(path), str(path)

    def profile(self) -> View:
        """Run the step an action at a time."""
        check_memory(self.stages[-1].plan)
        profile, depth = inspection.profile(self.step, self.batch, model=self.model), self.arguments.depth
        return profile.tables(depth), {"layers": profile.by_layer(depth), "ops": profile.by_op()}

    def attention(self) -> View:
        """Write the heat maps."""
        arguments, path = self.arguments, self.arguments.out or Path("attention.png")
        everything = inspection.attention_maps(self.model, arguments.attention, arguments.target)
        prefix = f"{arguments.layer}." if arguments.layer else ""
        if not (maps := [each for each in everything if f"{each.layer}.".startswith(prefix)]):
            layers = ", ".join(each.layer for each in everything)
            raise UserError(f"there is no attention in {arguments.layer!r}; choose from {layers}")
        inspection.draw_attention(maps).savefig(path)
        return str(path), [each._asdict() | {"weights": each.weights.tolist()} for each in maps]
