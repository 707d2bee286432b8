"""Modules: layers that hold parameters."""

from glassgrad.module import Module
from glassgrad.nn import functional, init, utils
from glassgrad.nn.attention import KeysAndValues, KVCache, MultiheadAttention
from glassgrad.nn.containers import ModuleDict, ModuleList, Sequential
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
from glassgrad.parameter import Parameter
