"""`explain`, on the grid or around a raw reading."""
