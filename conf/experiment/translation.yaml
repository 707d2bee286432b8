# @package _global_
# Dive into Deep Learning, chapter 11: a Transformer learns 512 English-French pairs.
defaults:
  - override /data: tatoeba
  - override /optim: adam
  - override /model: transformer

name: translation

data:
  first: 512
  validation: 128
  shared_vocabulary: false
  tokenizer: {kind: words, size: null, min_count: 2, normalise: punctuation}

model:
  encoder_blocks: 2
  decoder_blocks: 2
  width: 256
  heads: 4
  hidden: 64
  dropout: 0.2
  pre_norm: false
  share_embeddings: none
  label_smoothing: 0.0
  init_std: 0.04

train:
  epochs: 30
  batch_size: 128
  eval_every: 0    # the aim is to learn these pairs, so best/ is the last model
  log_every: 4

optim:
  lr: 1e-3

sample:
  sentences: ["go .", "i lost .", "he's calm .", "i'm home ."]

score:
  lowercase: true
