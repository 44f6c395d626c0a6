"""Steps around a policy: VecNormalize before it, a mask after it."""
