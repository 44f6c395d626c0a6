"""A network as a graph of operations, and bounds on its outputs that hold for every float32 run."""
