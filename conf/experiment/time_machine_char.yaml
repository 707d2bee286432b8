# @package _global_
# The Time Machine, a character at a time.
defaults:
  - override /data: timemachine
  - override /optim: adamw
  - override /model: lm

name: time_machine_char

model:
  blocks: 3
  width: 128
  heads: 4
  context: 64
  positions: sinusoidal
  tie_embeddings: false
  dropout: 0.1
  pre_norm: false
  norm: layer
  activation: relu
  zero_init: false
  qk_norm: false
  bias: true
  init_std: null

train:
  steps: 2400
  batch_size: 16
  eval_every: 600

optim:
  lr: 3e-3

sample:
  prompt: The Time Traveller
  temperature: 0.6
