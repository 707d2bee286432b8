name: transformer
seed: 0
run_dir: transformer
tracking: none
train:
  batch_size: 8
  batch_tokens: null
  eval_batches: null
  steps: 30
  epochs: null
  minutes: null
  accumulate: 1
  clip: 1.0
  eval_every: 10
  patience: 5
  average: 1
  log_every: 10
  save_minutes: 3.0
optim:
  name: adamw
  lr: 0.02
  schedule: cosine
  warmup: 0.05
  floor: 0.0
  weight_decay: 0.1
  betas:
  - 0.9
  - 0.99
  eps: 1.0e-08
  momentum: 0.0
sample:
  prompt: null
  tokens: 4
  temperature: 0.8
  sentences: []
score:
  beam: 1
  length_penalty: 1.0
  tokenize: 13a
  lowercase: false
model:
  name: transformer
  encoder_blocks: 1
  decoder_blocks: 1
  width: 8
  heads: 2
  hidden: 16
  dropout: 0.1
  attention_dropout: null
  pre_norm: true
  norm: layer
  activation: relu
  bias: true
  init_std: null
  share_embeddings: all
  label_smoothing: 0.1
  max_length: 1024
data:
  dataset: null
  path: pairs.tsv
  source: null
  target: null
  encoding: utf-8
  separator: null
  header: null
  quotes: null
  columns: null
  first: null
  validation: 0.1
  test: 0
  most_held_out: 2000
  max_length: 256
  shared_vocabulary: true
  tokenizer:
    kind: subwords
    size: 320
    min_count: 1
    normalise: none
backend:
  name: cpu
  threads: null
watch: []
