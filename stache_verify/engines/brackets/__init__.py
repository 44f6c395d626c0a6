"""Lower and upper bounds on counts too large to enumerate, from cells that are cut along their linear bounds."""
