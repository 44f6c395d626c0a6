"""The expression language of domains and properties. Nothing is ever run as code.

`parser.py` turns text into a tree of terms, which is then interpreted in the arithmetic that each use needs. Conditions
on states become whole-number arithmetic, which is exact. Observations and plants are evaluated in float64, or bounded
over sets.
"""
