"""The Python API: one file or folder for each task, and `common` for the steps that they share."""
