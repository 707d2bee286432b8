name: muon             # for the blocks' matrices; AdamW takes the rest
lr: 7e-3
momentum: 0.8
betas: [0.8, 0.95]
eps: 1e-8
weight_decay: 0.0      # on matrices only
schedule: cosine
warmup: 0.02           # a share of the run
floor: 0.05            # where the cosine ends, as a share of lr
