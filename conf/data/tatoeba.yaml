defaults:
  - pairs
  - _self_

dataset: tatoeba
