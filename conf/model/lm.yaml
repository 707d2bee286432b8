# @package _global_
# A decoder-only language model.
defaults:
  - override /data: text

model:
  name: lm
  blocks: 4
  width: 128
  heads: 4
  hidden: null               # null: four times the width
  context: 64
  window: null               # how far back attention sees; null: the whole context
  positions: rotary          # or learned, sinusoidal
  tie_embeddings: true
  dropout: 0.0
  attention_dropout: null    # null: as dropout
  embedding_dropout: null
  pre_norm: true
  norm: layer                # or rms
  activation: gelu
  bias: false
  init_std: 0.02             # null: Xavier
  zero_init: false           # start each block as the identity
  qk_norm: false
  label_smoothing: 0.0

train:
  steps: 1000
  batch_size: 12
  eval_every: 500

optim:
  lr: 2e-3
