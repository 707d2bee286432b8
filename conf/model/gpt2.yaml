# @package _global_
# GPT-2, fine-tuned or from scratch. A null takes the pretrained model's value, or GPT-2 124M's.
defaults:
  - override /data: text

model:
  name: gpt2
  pretrained: openai-community/gpt2    # a hub name, a Hugging Face folder, a run or a checkpoint
  from_scratch: false                  # true: take only its tokenizer
  dropout: 0.0
  attention_dropout: ${.dropout}
  embedding_dropout: ${.dropout}
  lora_rank: null                      # above 0: train only adapters of this rank
  lora_alpha: null
  blocks: null
  width: null
  heads: null
  context: null

data:
  context: 64

train:
  steps: 20
  batch_size: 4
  eval_every: 20
  eval_batches: 5
  log_every: 1

optim:
  lr: 1e-4
  betas: [0.9, 0.999]
  weight_decay: 0.0

sample:
  tokens: 48
