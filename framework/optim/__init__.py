"""Optimisers and learning-rate schedules."""

from glassgrad.optim import schedules
from glassgrad.optim.muon import Muon
from glassgrad.optim.optimizer import Optimizer
from glassgrad.optim.rules import SGD, Adam, AdamW
