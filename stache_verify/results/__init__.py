"""What the tasks return: plain data."""
