# Sentence pairs. With no path and no dataset, the built-in sample.
dataset: null
path: null             # one table: TSV, CSV or a Tatoeba zip; or
source: null           # two aligned files
target: null
encoding: utf-8
separator: null        # null, here and in the next three: worked out from the file
header: null
quotes: null
columns: null
first: null            # train on only the first N pairs
validation: 0.1        # a share or a count
test: 0
most_held_out: 2000    # a cap on a share
max_length: 256        # longer pairs are left out of training, and counted
shared_vocabulary: true
tokenizer:
  kind: subwords       # or words, characters
  size: 8000
  min_count: 1
  normalise: none
