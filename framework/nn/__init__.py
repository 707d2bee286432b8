"""Modules: layers that hold parameters."""

from glassgrad.nn import functional, init, utils
from glassgrad.nn.attention import KeysAndValues, KVCache, MultiheadAttention
from glassgrad.nn.functional import Span
from glassgrad.nn.layers import (
    GELU,
    Activation,
    CrossEntropyLoss,
    Dropout,
    Embedding,
    FeedForward,
    Flatten,
    Identity,
    LayerNorm,
    Linear,
    MSELoss,
    ReLU,
    RMSNorm,
    Sigmoid,
    SiLU,
    Tanh,
)
from glassgrad.nn.module import Module, ModuleDict, ModuleList, Sequential
from glassgrad.state import Parameter
