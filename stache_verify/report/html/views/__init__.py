"""What the report of each kind of result says. Each module's `sheet(result)` gives it."""
