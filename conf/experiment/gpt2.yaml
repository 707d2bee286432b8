# @package _global_
# Fine-tune GPT-2 124M on Tiny Shakespeare, as llm.c's CPU example does.
defaults:
  - override /data: tinyshakespeare
  - override /optim: adamw
  - override /model: gpt2

name: gpt2

train:
  steps: 40
  batch_size: 4
  eval_every: 20
  eval_batches: 5

optim:
  lr: 1e-4
  schedule: constant
  warmup: 0.0

sample:
  prompt: "ROMEO:"
