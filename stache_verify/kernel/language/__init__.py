"""The expression language of domains and properties. Nothing is ever run as code.

`parser.py` turns text into a tree of terms. Conditions on states then become whole-number arithmetic, which is exact.
Observations and plants are evaluated in float64, or bounded over sets.
"""
