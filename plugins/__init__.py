"""Ops, backends and models, each found through an entry point."""
