defaults:
  - text
  - _self_

dataset: tinyshakespeare
