"""Muon, against its definition and against PyTorch's."""

import numpy as np
import pytest

import glassgrad as gg
from glassgrad.optim.muon import orthogonalised

SHAPES = [(12, 40), (40, 12)]


@pytest.mark.parametrize("shape", SHAPES)
def test_singular_vectors_stay_and_values_come_near_one(shape):
    x = np.random.default_rng(0).standard_normal(shape)
    u, _, vt = np.linalg.svd(x, full_matrices=False)
    with gg.use_backend("numpy"):
        middle = u.T @ orthogonalised(gg.tensor(x)).numpy() @ vt.T
    np.testing.assert_allclose(middle, np.diag(np.diag(middle)), atol=1e-9)
    assert ((np.diag(middle) > 0.65) & (np.diag(middle) < 1.2)).all()


@pytest.mark.parametrize("shape", SHAPES)
def test_steps_equal_pytorchs(torch, backend, shape):
    start, *grads = np.random.default_rng(0).standard_normal((5, *shape), np.float32)
    ours, theirs = gg.tensor(start, requires_grad=True), torch.tensor(start, requires_grad=True)
    settings = {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1}
    optimisers = (
        gg.optim.Muon([ours], **settings),
        torch.optim.Muon([theirs], **settings, adjust_lr_fn="match_rms_adamw"),
    )
    for grad in grads:
        ours.grad, theirs.grad = gg.tensor(grad), torch.tensor(grad)
        for optimiser in optimisers:
            optimiser.step()
    # PyTorch iterates in bfloat16. The four steps move a weight by about 0.06.
    np.testing.assert_allclose(ours.numpy(), theirs.detach().numpy(), atol=4e-3)


def test_vectors_and_opted_out_groups_get_adamw_and_nan_changes_nothing():
    def trained(kind):
        bias, table = gg.ones(3, requires_grad=True), gg.ones(2, 3, requires_grad=True)
        optimiser = kind([{"params": [bias]}, {"params": [table], "muon": False}], lr=0.1)
        (table * bias * gg.arange(3)).sum().backward()
        optimiser.step()
        return gg.cat([bias, table.flatten()]).tolist()

    with gg.use_backend("numpy"):
        assert trained(gg.optim.Muon) == trained(gg.optim.AdamW)
        weight = gg.ones(2, 3, requires_grad=True)
        weight.grad = gg.full((2, 3), np.nan)
        with pytest.raises(FloatingPointError):
            gg.optim.Muon([weight]).step()
        assert weight.tolist() == [[1] * 3] * 2
