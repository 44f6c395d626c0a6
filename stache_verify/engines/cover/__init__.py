"""Builds a cover: a partition of the states into cells, each closed (proved) by queries or by bounds."""
