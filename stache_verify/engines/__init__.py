"""The searches: BFS, the CEGAR loop, network bounds and the closed loop."""
