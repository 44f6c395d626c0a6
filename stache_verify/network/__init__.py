"""A network as a graph of operations, and how far its float32 run can stray."""
