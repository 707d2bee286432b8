# @package _global_
# Trials on a Ray cluster whose nodes share the folder that the sweep is launched in.
defaults:
  - override /hydra/launcher: ray

hydra:
  launcher:
    ray:
      init:
        address: null     # null: $RAY_ADDRESS, or this machine's running cluster, or a new one
        include_dashboard: false
        object_store_memory: null  # the launcher would set a size, which a running cluster refuses
      remote:             # for each trial
        num_cpus: 1
        num_gpus: 0
