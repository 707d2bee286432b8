# Later entries win: a model chooses its data and training, a recipe overrides the model.
defaults:
  - _self_
  - backend: cpu
  - data: pairs
  - optim: adamw
  - model: transformer
  - experiment: null
  - sweep: null
  - launcher: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

name: ${model.name}    # names the run folder and the MLflow experiment
seed: 0
run_dir: null          # null: a new folder under runs/
tracking: mlflow       # or none
watch: []              # layers or parameters whose values and gradients go into the metrics

train:
  steps: null          # the length: whichever of these three comes first
  epochs: null
  minutes: null
  batch_size: null     # examples in a batch, or
  batch_tokens: null   # targets in a batch
  accumulate: 1        # batches in a step
  clip: 1.0            # the largest gradient norm; null: no clipping
  eval_every: null     # steps; null: each epoch; 0: only at the end
  eval_batches: null   # a cap on every evaluation
  patience: null       # stop after this many validations with no gain
  average: 1           # also try the mean of the weights at the last N validations
  log_every: 10        # steps between rows of metrics.jsonl
  save_minutes: 3

sample:
  prompt: null         # null: the start of the text
  tokens: 200
  temperature: 0.8
  sentences: []        # to translate; none: four from the validation split

score:
  beam: 1
  length_penalty: 1.0
  tokenize: 13a        # sacreBLEU's tokenizer: 13a, none, intl, char or zh
  lowercase: false

# Runs and sweeps make their own folders, so Hydra writes nothing but a sweeper's summary.
hydra:
  output_subdir: null
  run:
    dir: .
  job:
    name: glassgrad
