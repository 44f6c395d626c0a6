"""The search for a bad state, ahead of any splitting. It only suggests states: the policy's own answer decides."""
