# @package _global_
# MNIST with a 784-30-10 network.
defaults:
  - override /data: mnist
  - override /optim: adam
  - override /model: mlp

name: mnist

model:
  hidden: [30]

train:
  epochs: 10
  batch_size: 100
  log_every: 100

optim:
  lr: 1e-3
