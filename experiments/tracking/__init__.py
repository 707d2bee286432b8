"""MLflow as a mirror of the run folder. A process that trains never imports it."""
