# @package _global_
# Learn the first words of The Time Machine by heart.
defaults:
  - override /data: timemachine
  - override /optim: adam
  - override /model: lm

name: time_machine

data:
  limit: 256
  stride: 1
  validation: 0
  tokenizer: {kind: words, normalise: letters}

model:
  blocks: 2
  width: 256
  heads: 4
  hidden: 64
  context: 32
  positions: sinusoidal
  tie_embeddings: false
  dropout: 0.2
  pre_norm: false
  norm: layer
  activation: relu
  zero_init: false
  qk_norm: false
  bias: true
  init_std: 0.04

train:
  steps: null
  epochs: 10
  batch_size: 16
  eval_every: 0
  log_every: 7

optim:
  lr: 1e-3

sample:
  prompt: the time machine
  tokens: 50
  temperature: 0
