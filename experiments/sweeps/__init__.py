"""Sweeps: Hydra's sweepers choose the trials and its launchers run them; this keeps the record."""
