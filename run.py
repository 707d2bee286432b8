"""Train a model or use one. `python run.py --help` says how."""

from glassgrad.experiments.cli import main

if __name__ == "__main__":
    main()
