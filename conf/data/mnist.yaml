defaults:
  - digits
  - _self_

dataset: mnist
