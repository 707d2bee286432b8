"""The built-in ops, a family a file, each with its gradient beside it."""
