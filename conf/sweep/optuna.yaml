# @package _global_
# A search for the lowest validation loss, in which each trial learns from those before it.
defaults:
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    n_trials: 20
    n_jobs: 2             # trials suggested at once, and so the most that a launcher runs together
    sampler:
      seed: 0             # a resumed search makes the same suggestions again only with a seed
      n_startup_trials: 6 # random ones
    params:
      optim.lr: tag(log, interval(1e-4, 3e-2))
      optim.weight_decay: tag(log, interval(1e-5, 1e-1))
