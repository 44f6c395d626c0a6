"""Torch modules, and the programs that `torch.export` makes of them."""
