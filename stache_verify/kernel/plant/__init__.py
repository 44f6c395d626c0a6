"""Step 12: plants with real states. The steps P1 to P8 are those of docs/internals/plants.md."""
