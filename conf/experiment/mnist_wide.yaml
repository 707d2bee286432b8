# @package _global_
# MNIST with a wider network.
defaults:
  - override /data: mnist
  - override /optim: adamw
  - override /model: mlp

name: mnist_wide

model:
  hidden: [256, 128]
  dropout: 0.1
  label_smoothing: 0.1

train:
  epochs: 8
  batch_size: 125
  log_every: 100

optim:
  lr: 3e-3
