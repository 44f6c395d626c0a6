"""Figures. Each is a function that draws on an empty matplotlib figure, and `writer` makes SVG, PNG or PDF of it."""
