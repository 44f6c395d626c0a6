"""Bounds on a network over cells: linear relaxation, minimised over the box and the ball together."""
