"""One command a file. Each declares its flags in `add_arguments` and does its job in `run`."""
