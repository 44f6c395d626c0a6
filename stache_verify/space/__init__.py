"""Factors, states, distances and cells of states, as users declare them and as searches use them."""
