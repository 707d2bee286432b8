# @package _global_
# A multi-layer perceptron for pictures of digits.
defaults:
  - override /data: digits

model:
  name: mlp
  hidden: [128]
  activation: relu
  dropout: 0.0
  label_smoothing: 0.0

train:
  epochs: 20
  batch_size: 100

optim:
  lr: 3e-3
  floor: 0.0
