name: adamw
lr: 1e-3
betas: [0.9, 0.99]
eps: 1e-8
weight_decay: 0.1      # on matrices only
schedule: cosine
warmup: 0.05           # a share of the run
floor: 0.1             # where the cosine ends, as a share of lr
