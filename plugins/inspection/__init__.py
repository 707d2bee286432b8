"""Ways to see inside a model: its actions, graph, memory, time, activations, gradients and attention."""

from glassgrad.plugins.inspection.backward import BackwardStep, backward_steps
from glassgrad.plugins.inspection.graphs import graph
from glassgrad.plugins.inspection.heat_maps import AttentionMap, attention_maps, draw_attention
from glassgrad.plugins.inspection.memory import Arena
from glassgrad.plugins.inspection.queue import Stage, kernel_source, stages
from glassgrad.plugins.inspection.timing import Profile, profile
from glassgrad.plugins.inspection.watching import Watch

__all__ = [
    "Arena",
    "AttentionMap",
    "BackwardStep",
    "Profile",
    "Stage",
    "Watch",
    "attention_maps",
    "backward_steps",
    "draw_attention",
    "graph",
    "kernel_source",
    "profile",
    "stages",
]
