name: cuda
precision: tf32   # of products: fp32, tf32 or bf16. Weights and checkpoints are float32 with all three
device: null      # a GPU's number; null: the first, or with several ranks one for each
