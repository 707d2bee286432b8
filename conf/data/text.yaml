# Running text. With no path and no dataset, the built-in sample.
dataset: null
path: null             # a file or a folder
pattern: null          # which files of a folder, such as *.md
encoding: utf-8
validation: 0.1        # the share held out from the end; 0: validate on the training windows
limit: null            # use only the first N tokens
context: null          # tokens in a window; null: the model's context
stride: null           # tokens between training windows; null: no overlap
tokenizer:
  kind: characters     # or words, subwords
  size: null
  min_count: 1
  normalise: none
