"""The expression language of domains and properties. Nothing is ever run as code.

`parser.py` turns text into one tree of terms, and each use gives the terms a meaning of its own. Conditions on states
become whole-number arithmetic, which is exact. Observations and plants are evaluated in float64, or enclosed.
"""
