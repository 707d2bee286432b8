# @package _global_
# nanoGPT's recipe for a CPU.
defaults:
  - override /data: tinyshakespeare
  - override /optim: adamw
  - override /model: lm

name: shakespeare_char

model:
  blocks: 4
  width: 128
  heads: 4
  context: 64
  positions: learned
  tie_embeddings: true
  norm: layer
  activation: gelu
  zero_init: false
  qk_norm: false

train:
  steps: 2000
  batch_size: 12
  eval_every: 1000

optim:
  lr: 1e-3
  betas: [0.9, 0.99]
  weight_decay: 0.1
  warmup: 0.05    # 100 steps
  floor: 0.1

sample:
  prompt: "ROMEO:"
