# @package _global_
# The same run with five seeds, to see how much of a difference is chance.
hydra:
  sweeper:
    params:
      seed: range(5)
