"""MiniGrid. Observations are built from the factors alone, and dynamics come from stepping the real environment."""
