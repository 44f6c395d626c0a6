"""Steps around a policy: VecNormalize before it; a mask, negated scores or rescaled controls after it."""
