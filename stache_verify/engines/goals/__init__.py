"""What each kind of claim asks of a cover."""
