"""Data, the training loop, the tasks, tracking and the command line."""
