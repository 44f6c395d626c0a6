"""Factors, distance, cells and expressions, on NumPy alone."""
