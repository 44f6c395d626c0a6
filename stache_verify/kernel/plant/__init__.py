"""Step 12: plants, which are systems with real states. P1 to P9 are the steps of docs/internals/plants.md."""
