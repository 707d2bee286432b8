"""Modules: layers that hold parameters."""

from glassgrad.nn import functional, init, utils
from glassgrad.nn.attention import KeysAndValues, KVCache, MultiheadAttention
from glassgrad.nn.functional import Span
from glassgrad.nn.layers import (
    GELU,
    Activation,
    Dropout,
    Embedding,
    FeedForward,
    LayerNorm,
    Linear,
    ReLU,
    RMSNorm,
    Tanh,
)
from glassgrad.nn.module import Module, ModuleList, Sequential
from glassgrad.state import Parameter
