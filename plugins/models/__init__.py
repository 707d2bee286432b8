"""The built-in models, with the blocks, tokenizers and decoding that they share."""
