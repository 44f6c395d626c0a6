"""Policy loaders, and the oracle in front of them."""
