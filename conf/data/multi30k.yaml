defaults:
  - pairs
  - _self_

dataset: multi30k
language: fr           # or de
