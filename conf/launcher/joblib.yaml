# @package _global_
# Trials side by side on this machine.
defaults:
  - override /hydra/launcher: joblib

hydra:
  launcher:
    n_jobs: -1            # trials at once, which divide the cores; -1: one on each core
