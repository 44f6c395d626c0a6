"""One file per task; together, the Python API."""
