"""glassgrad: a deep-learning framework that you can see through."""

from glassgrad import autodiff, checkpoint, examples, indexing, nn, ops, optim, registry
from glassgrad.backend import Backend, get_backend, set_backend, use_backend
from glassgrad.compiler import compile
from glassgrad.context import no_grad
from glassgrad.creation import (
    arange,
    boolean,
    cat,
    eye,
    float32,
    float64,
    full,
    full_like,
    int32,
    int64,
    linspace,
    ones,
    ones_like,
    stack,
    tensor,
    uint32,
    where,
    zeros,
    zeros_like,
)
from glassgrad.errors import ShapeError, TraceError, UserError, require
from glassgrad.examples import Example
from glassgrad.model import Model, load
from glassgrad.op import Op
from glassgrad.plan import Plan
from glassgrad.rng import (
    fork_rng,
    get_rng_state,
    manual_seed,
    rand,
    randint,
    randn,
    randn_like,
    rows_from,
    set_rng_state,
)
from glassgrad.state import State
from glassgrad.tensors import Tensor
from glassgrad.trace import check

# As in PyTorch, the common methods are functions too.
exp, log, sqrt, rsqrt, sin, cos = Tensor.exp, Tensor.log, Tensor.sqrt, Tensor.rsqrt, Tensor.sin, Tensor.cos
tanh, relu, sigmoid, softmax = Tensor.tanh, Tensor.relu, Tensor.sigmoid, Tensor.softmax
matmul, maximum, minimum, clamp = Tensor.matmul, Tensor.maximum, Tensor.minimum, Tensor.clamp
abs, sum, mean, argmax = Tensor.abs, Tensor.sum, Tensor.mean, Tensor.argmax
max, min, cumsum, allclose = Tensor.max, Tensor.min, Tensor.cumsum, Tensor.allclose
tril, triu, gather, transpose = Tensor.tril, Tensor.triu, Tensor.gather, Tensor.transpose
from_numpy, long, float, bool = tensor, int64, float32, boolean
