# @package _global_
# Multi30k in minutes, after Transformer-Tiny (Wu et al. 2021). Scored on test2016.
defaults:
  - override /data: multi30k
  - override /optim: adamw
  - override /model: transformer

name: multi30k

data:
  tokenizer: {size: 5000}

model:
  encoder_blocks: 4
  decoder_blocks: 4
  width: 128
  heads: 4
  hidden: 256
  dropout: 0.15    # the paper's 0.3 pays only in a much longer run
  attention_dropout: 0.0

train:
  epochs: 18
  batch_size: null
  batch_tokens: 1500
  average: 3

optim:
  lr: 3e-3
  betas: [0.9, 0.98]
  warmup: 0.1

score:
  beam: 5
  tokenize: none    # the references are tokenised already
