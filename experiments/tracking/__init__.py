"""MLflow as a mirror of the run folder. Only a child process ever imports it."""
