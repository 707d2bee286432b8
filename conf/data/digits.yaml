# Pictures of digits. With no path and no dataset, the built-in sample.
dataset: null
path: null             # a folder of IDX files
validation: 0.16666666666666666
