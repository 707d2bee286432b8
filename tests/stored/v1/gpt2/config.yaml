name: gpt2
seed: 0
run_dir: gpt2
tracking: none
train:
  batch_size: 8
  batch_tokens: null
  eval_batches: 5
  steps: 30
  epochs: null
  minutes: null
  accumulate: 1
  clip: 1.0
  eval_every: 10
  patience: null
  average: 1
  log_every: 1
  save_minutes: 3.0
optim:
  name: adamw
  lr: 0.02
  schedule: cosine
  warmup: 0.05
  floor: 0.1
  weight_decay: 0.0
  betas:
  - 0.9
  - 0.999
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
  name: gpt2
  pretrained: tok
  from_scratch: true
  dropout: 0.0
  attention_dropout: 0.0
  embedding_dropout: 0.0
  lora_rank: 2
  lora_alpha: null
  blocks: 1
  width: 8
  heads: 2
  context: 8
data:
  dataset: null
  path: text.txt
  pattern: null
  encoding: utf-8
  validation: 0.1
  limit: null
  context: 8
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
