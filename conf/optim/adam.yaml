name: adam
lr: 1e-3
betas: [0.9, 0.999]
eps: 1e-8
weight_decay: 0.0
schedule: constant
warmup: 0.0
floor: 0.0
