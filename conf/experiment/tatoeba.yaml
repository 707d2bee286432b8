# @package _global_
# An English-French translator from all of Tatoeba's pairs, cased.
defaults:
  - override /data: tatoeba
  - override /optim: adamw
  - override /model: transformer

name: tatoeba

data:
  validation: 2000
  test: 2000
  tokenizer: {size: 6000}

model:
  encoder_blocks: 3
  decoder_blocks: 2
  width: 192
  heads: 4
  hidden: 512
  dropout: 0.05
  attention_dropout: 0.0

train:
  epochs: 4
  batch_size: null
  batch_tokens: 1500
  eval_every: 500
  patience: 6
  average: 3

optim:
  lr: 2e-3
  betas: [0.9, 0.98]

sample:
  sentences: ["Where is the station?", "I would like a cup of coffee.", "She has never been to Paris."]

score:
  beam: 5
