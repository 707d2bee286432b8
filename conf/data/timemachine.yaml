defaults:
  - text
  - _self_

dataset: timemachine
