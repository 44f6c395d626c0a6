"""The closed loop of a plant with real states: runs that break a property, and proofs that none does."""
