"""Steers the kernel's bounds on a network over cells: which claims to prove, with what hints, and where to split."""
