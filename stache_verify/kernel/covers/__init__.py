"""Covers: a scope is divided into cells, and each cell is bounded, queried, or shown to lie outside the scope."""
