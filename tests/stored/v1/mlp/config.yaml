name: mlp
seed: 0
run_dir: mlp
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
  name: mlp
  hidden:
  - 2
  activation: relu
  dropout: 0.0
  label_smoothing: 0.0
data:
  dataset: null
  path: null
  validation: 0.16666666666666666
backend:
  name: cpu
  threads: null
watch: []
