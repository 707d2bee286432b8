"""Additions to the Hydra groups `model` and `backend`."""
