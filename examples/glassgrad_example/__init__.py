"""One glassgrad plugin of each kind. pyproject.toml is all that connects them."""
