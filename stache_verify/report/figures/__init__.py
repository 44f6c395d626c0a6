"""Figures. Each is a `Drawing`, which the page shows as SVG and `export` saves as SVG or PNG."""
