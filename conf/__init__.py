"""The Hydra configs: see docs/configuration.md."""
