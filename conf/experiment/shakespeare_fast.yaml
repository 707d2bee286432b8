# @package _global_
# The validation loss of shakespeare_char in the least time: a small model with lm's defaults.
defaults:
  - override /data: tinyshakespeare
  - override /optim: muon
  - override /model: lm

name: shakespeare_fast

model:
  blocks: 2
  width: 96
  heads: 3
  hidden: 256
  context: 32

train:
  steps: 300
  batch_size: 32
  eval_every: 0

sample:
  prompt: "ROMEO:"
