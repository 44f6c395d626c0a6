"""Whether a sensor error within a tolerance can change the action, for many unrounded rows at once."""
