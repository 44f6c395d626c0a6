"""The kinds of claim. Each module says what its claim means, and confirms it."""
