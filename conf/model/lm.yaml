# @package _global_
# A decoder-only language model.
defaults:
  - override /data: text
  - override /optim: muon

model:
  name: lm
  blocks: 4
  width: 128
  heads: 4
  hidden: null               # null: four times the width
  context: 64
  window: null               # how far back attention sees; null: the whole context
  positions: rotary          # or learned, sinusoidal
  tie_embeddings: false
  dropout: 0.0
  attention_dropout: null    # null: as dropout
  embedding_dropout: null
  pre_norm: true
  norm: rms                  # or layer
  activation: relu_squared   # any op of one input
  bias: false
  init_std: 0.02             # null: Xavier
  zero_init: true            # start each block as the identity
  qk_norm: true
  label_smoothing: 0.0

train:
  steps: 1000
  batch_size: 12
  eval_every: 250
