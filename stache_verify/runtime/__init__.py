"""What any run needs: its budget, errors, limits, files, checkpoint and workers."""
