# @package _global_
# Each trial is a Slurm job, through Submitit. One that is pre-empted or runs out of time resumes.
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  launcher:
    partition: null
    cpus_per_task: 4
    gpus_per_node: null
    mem_gb: 8
    timeout_min: 60
    max_num_timeout: 24   # how often a trial may run out of time and be queued again
