# @package _global_
# A neural n-gram language model.
defaults:
  - override /data: text

model:
  name: ngram
  order: 6          # the tokens that a prediction sees
  width: 24
  hidden: 256
  activation: mish
  context: 64       # the length of a training window

train:
  steps: 600
  batch_size: 16
  eval_every: 300

optim:
  lr: 5e-3
