"""The graph behind a tensor, for Graphviz: what a backward pass would visit, grouped by module."""

from __future__ import annotations

import itertools
import re
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from glassgrad import Tensor, UserError, autodiff
from glassgrad.action import Action
from glassgrad.op import View
from glassgrad.plugins.inspection.backward import BackwardStep, brief
from glassgrad.plugins.ops.views import Split

if TYPE_CHECKING:
    import graphviz

MOST_NODES = 64  # when the depth is left open
FONT = {"fontname": "Helvetica", "fontsize": "10"}
OP, MODULE, PARAMETER, CONSTANT, GRADIENT = "#ffffff", "#dbe9f6", "#fdebc8", "#eeeeee", "#b2182b"
NO_DOT = "drawing a graph needs Graphviz's `dot` program (the package graphviz, in apt, brew or conda)"

Path = tuple[str, ...]
Node = tuple[Path, bool, list[Action]]  # its module, whether it is that module closed, and what it does


def graph(
    value: Tensor,
    steps: Sequence[BackwardStep] = (),
    *,
    names: Mapping[str, Tensor] | None = None,
    depth: int | None = None,
    opened: str = "",
) -> graphviz.Digraph:
    """Draw what is behind `value`. A notebook shows the result inline; `.source` is its DOT text.

    A module `depth` levels down, or with none below it, is one box; by default the depth is as great as
    stays readable. The module at the path `opened` shows every op.
    `names` labels tensors. Given `steps`, edges show their gradients.
    """
    if not value.requires_grad or value.action is None:
        raise UserError("there is no graph to draw: no op behind this tensor needs a gradient")
    paths = _paths(autodiff.actions_behind(value))
    inside = tuple(opened.split(".")) if opened else None
    if inside and not any(path[: len(inside)] == inside for path in paths.values()):
        raise UserError(f"no module at {opened!r} takes part in this graph")
    if depth is None:
        deepest = max(map(len, paths.values())) + 1
        fitting = (d for d in range(deepest, 1, -1) if len(_nodes(paths, d, None)) <= MOST_NODES)
        depth = next(fitting, 1)
    if depth < 1:
        raise UserError(f"the depth of a graph must be at least 1, not {depth}")
    return _Drawing(paths, steps, names or {}).finish(_nodes(paths, depth, inside))


def _paths(actions: list[Action]) -> dict[Action, Path]:
    """Each action's module. Rearranging the result of a distant module counts as that module's work."""
    paths: dict[Action, Path] = {}
    for action in actions:
        path = paths[action] = tuple(filter(None, action.origin.path.split(".")))
        if isinstance(action.op, View | Split) and (maker := action.inputs[0].action):
            source = paths[maker]
            if source[: len(path)] == path and len(_shown(source)) > len(_shown(path)) + 1:
                paths[action] = source
    return paths


def _shared(paths: Sequence[Path]) -> Path:
    """The innermost module that holds all of these."""
    return tuple(names[0] for names in itertools.takewhile(lambda names: len(set(names)) == 1, zip(*paths)))


def _shown(path: Path) -> Path:
    """A number stays with the list that it counts in: `blocks.0` is one level of the picture."""
    return tuple(re.split(r"\.(?!\d+(?:\.|$))", ".".join(path))) if path else ()


def _label(*lines: str) -> str:
    """Lines of plain text for DOT, which would read backslashes, entities and angle brackets."""
    import graphviz

    escaped = (graphviz.escape(line).replace("&", "&amp;") for line in lines if line)
    return graphviz.nohtml(r"\n".join(escaped))


def _for_notebook(drawing: graphviz.Digraph, **options: Any) -> dict[str, Any]:
    """The picture or, where Graphviz is not installed, the DOT text."""
    import graphviz

    try:
        return graphviz.Digraph._repr_mimebundle_(drawing, **options)
    except graphviz.ExecutableNotFound:
        warnings.warn(NO_DOT, stacklevel=1)
        return {"text/plain": drawing.source}


def _identity(x: Tensor) -> Any:
    """What all the tensors that stand for one value have in common."""
    return x.action or (x if x.source is None else x.source)


def _nodes(paths: dict[Action, Path], depth: int, opened: Path | None) -> list[Node]:
    """One node for each action, or for each unbroken run of actions in a closed module."""
    parents = {path[:length] for path in paths.values() for length in range(len(path))}
    anything_closed = any(len(path) >= depth for path in paths.values())

    def closed_in(action: Action) -> Path | None:
        path, reach = paths[action], depth
        if opened:  # the modules round the opened one are open too
            shared = len(_shared([path, opened]))
            if shared == len(opened):
                return None
            reach = max(depth, shared + 1)
        return path[:reach] if len(path) >= reach or (anything_closed and path not in parents) else None

    nodes: list[Node] = []
    for path, group in itertools.groupby(paths, closed_in):
        run = list(group)
        nodes += [(path, True, run)] if path else [(paths[action], False, [action]) for action in run]
    return nodes


class _Drawing:
    """Nodes go into the cluster of their module; edges all belong to the whole."""

    def __init__(
        self, paths: dict[Action, Path], steps: Sequence[BackwardStep], names: Mapping[str, Tensor]
    ) -> None:
        import graphviz

        self.paths, self.steps = paths, {step.action: step for step in steps}
        self.clusters: dict[Path, graphviz.Digraph] = defaultdict(graphviz.Digraph)
        self.whole = self.clusters[()]
        self.ids: dict[Any, str] = {}
        self.names = {_identity(x): name for name, x in names.items()}
        self.edges: set[tuple[str, str]] = set()
        self.has_modules = any(paths.values())

    def finish(self, nodes: list[Node]) -> graphviz.Digraph:
        """Add every node, and nest the clusters."""
        self.ids |= {action: f"n{n}" for n, (_, _, actions) in enumerate(nodes) for action in actions}
        self.whole.graph_attr.update(FONT, ranksep="0.25", nodesep="0.3", labeljust="l")
        self.whole.node_attr.update(
            FONT, shape="box", style="filled,rounded", height="0.3", margin="0.1,0.04"
        )
        self.whole.edge_attr.update(FONT, fontsize="9", color="#666666", arrowsize="0.6")
        for path, closed, actions in nodes:
            if closed:
                self.add_module(_shown(path), actions)
            else:
                self.add_op(_shown(path), actions[0])
        nested = dict.fromkeys(p[:n] for p in self.clusters for n in range(1, len(p) + 1))
        for path in sorted(nested, key=len, reverse=True):
            cluster = self.clusters[path]
            cluster.name = _label("cluster " + ".".join(path))
            cluster.attr(label=_label(path[-1]), style="rounded", color="#9db4c8")
            self.clusters[path[:-1]].subgraph(cluster)
        self.whole._repr_mimebundle_ = partial(_for_notebook, self.whole)
        return self.whole

    def add_module(self, path: Path, actions: list[Action]) -> None:
        """One box for a closed module, with the size of the parameters that it used."""
        inputs = [x for action in actions for x in action.inputs]
        count = sum({_identity(x): x.numel() for x in inputs if x.requires_grad and not x.action}.values())
        shared = _shown(_shared([self.paths[action] for action in actions]))
        label = ".".join(shared[len(path) - 1 :]) + (f" ({count:,} weights)" if count else "")
        self.add_node(path[:-1], self.ids[actions[0]], [label, self.summary(actions[-1].outputs[0])], MODULE)
        for x in inputs:
            if x.action:
                self.add_edge(self.ids[x.action], self.ids[actions[0]])

    def add_op(self, path: Path, action: Action) -> None:
        """One box for an action, and one for each parameter that it reads."""
        name, step = self.names.get(action), self.steps.get(action)
        label = f"{name} = " * bool(name) + action.op.name
        color = CONSTANT if isinstance(action.op, View) else OP
        self.add_node(path, self.ids[action], [label, self.summary(action.outputs[0])], color)
        for place, x in enumerate(action.inputs):
            key = _identity(x)
            if key not in self.ids:
                if self.has_modules and not x.requires_grad and key not in self.names:
                    continue  # positions, masks and constants would bury a model
                self.ids[key] = f"leaf{len(self.ids)}"
                lines = [
                    _name_in_module(action, x) or self.names.get(key, "parameter" * x.requires_grad),
                    self.summary(x),
                ]
                self.add_node(path, self.ids[key], lines, PARAMETER if x.requires_grad else CONSTANT)
            self.add_edge(self.ids[key], self.ids[action], step.sent[place] if step else None)

    def summary(self, x: Tensor) -> str:
        """Values if there are few, else the shape."""
        return brief(x) if x.array is not None and x.numel() <= 4 else str(list(x.shape) or "scalar")

    def add_node(self, path: Path, node: str, lines: list[str], color: str) -> None:
        """Put a box in the cluster at `path`."""
        self.clusters[path].node(node, _label(*lines), fillcolor=color)

    def add_edge(self, tail: str, head: str, grad: Tensor | None = None) -> None:
        """An edge with a gradient is one use of a value, so it may repeat; a plain one may not."""
        if grad is not None:
            self.whole.edge(tail, head, f" {brief(grad)} ", fontcolor=GRADIENT)
        elif tail != head and (tail, head) not in self.edges:
            self.edges.add((tail, head))
            self.whole.edge(tail, head)


def _name_in_module(action: Action, x: Tensor) -> str:
    module = action.origin.module
    named = () if module is None else module.named_parameters()
    return next((name for name, parameter in named if parameter is x.source), "")
