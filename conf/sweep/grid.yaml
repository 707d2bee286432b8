# @package _global_
# Four learning rates, three seeds each. The command line can replace these keys, or add others.
hydra:
  sweeper:
    params:
      optim.lr: 3e-4,1e-3,3e-3,1e-2
      seed: 0,1,2
