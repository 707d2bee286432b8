"""glassgrad: a deep-learning framework that you can see through."""

from glassgrad import autodiff, checkpoint, examples, nn, operands, ops, optim, parameter, registry
from glassgrad.backend import Backend, get_backend, set_backend, use_backend
from glassgrad.compiler import compile
from glassgrad.context import no_grad
from glassgrad.errors import ShapeError, TraceError, UserError, require
from glassgrad.examples import Example
from glassgrad.functions.creation import (
    arange,
    cat,
    eye,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    stack,
    where,
    zeros,
    zeros_like,
)
from glassgrad.functions.draws import rand, randint, randn, randn_like
from glassgrad.functions.elementwise import clamp, isfinite, isnan, pow, square, tril, triu
from glassgrad.functions.indexing import gather, index_select
from glassgrad.functions.reductions import argmax, argmin, cumsum, logsumexp, max, mean, min, softmax, sum
from glassgrad.functions.shapes import chunk, flatten, permute, reshape, split, squeeze, transpose, unsqueeze
from glassgrad.model import Model, load
from glassgrad.op import Op
from glassgrad.operands import boolean, float32, float64, int32, int64, tensor, uint32
from glassgrad.plan import Plan
from glassgrad.rng import fork_rng, get_rng_state, manual_seed, rows_from, set_rng_state
from glassgrad.state import State
from glassgrad.tensors import Tensor
from glassgrad.trace import check

# As in PyTorch, the common ops are functions as well as methods.
exp, log, sqrt, rsqrt, sin, cos = Tensor.exp, Tensor.log, Tensor.sqrt, Tensor.rsqrt, Tensor.sin, Tensor.cos
tanh, relu, sigmoid, abs, allclose = Tensor.tanh, Tensor.relu, Tensor.sigmoid, Tensor.abs, Tensor.allclose
matmul, maximum, minimum = Tensor.matmul, Tensor.maximum, Tensor.minimum
from_numpy, long, float, bool = tensor, int64, float32, boolean
