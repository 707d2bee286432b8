name: lm
seed: 0
run_dir: lm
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
  patience: null
  average: 2
  log_every: 10
  save_minutes: 3.0
optim:
  name: muon
  lr: 0.02
  schedule: cosine
  warmup: 0.02
  floor: 0.05
  weight_decay: 0.0
  betas:
  - 0.8
  - 0.95
  eps: 1.0e-08
  momentum: 0.8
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
  name: lm
  blocks: 1
  width: 8
  heads: 2
  hidden: 16
  context: 8
  window: null
  positions: rotary
  tie_embeddings: false
  dropout: 0.0
  attention_dropout: null
  embedding_dropout: null
  pre_norm: true
  norm: rms
  activation: relu_squared
  bias: false
  init_std: 0.02
  zero_init: true
  qk_norm: true
  label_smoothing: 0.0
data:
  dataset: null
  path: text.txt
  pattern: null
  encoding: utf-8
  validation: 0.1
  limit: null
  context: null
  stride: null
  tokenizer:
    kind: characters
    size: null
    min_count: 1
    normalise: none
backend:
  name: cpu
  threads: null
watch: []
