"""The rewrites between a recorded queue and a plan that a backend can bind. Each is one file."""

from glassgrad.passes import dead, expand, fuse, layout, memory

PASSES = {
    "dead": dead.drop_dead_actions,
    "expand": expand.expand_named_ops,
    "layout": layout.resolve_views,
    "fuse": fuse.fuse_loops,
    "memory": memory.assign_memory,
}
