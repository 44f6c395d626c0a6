"""The trusted part of the checker. It imports only the standard library and NumPy."""
