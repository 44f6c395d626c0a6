"""The radius and the region of many states at once, from one answer for each valid state of an enumerable space."""
