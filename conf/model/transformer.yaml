# @package _global_
# An encoder-decoder for translation.
defaults:
  - override /data: pairs

model:
  name: transformer
  encoder_blocks: 2
  decoder_blocks: 2
  width: 128
  heads: 4
  hidden: 256
  dropout: 0.1
  attention_dropout: null    # null: as dropout
  pre_norm: true
  norm: layer                # or rms
  activation: relu
  bias: true
  init_std: null             # null: Xavier
  share_embeddings: all      # or target, none
  label_smoothing: 0.1
  max_length: 1024

train:
  epochs: 20
  batch_size: 32
  patience: 5

optim:
  lr: 2e-3
  floor: 0.0
