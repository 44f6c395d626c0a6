"""VNN-LIB 1.0 and 2.0, read as a domain and one property. `query.py` is the way in."""
