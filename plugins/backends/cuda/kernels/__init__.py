"""The hand-written CUDA C. `sources.py` reads it."""
