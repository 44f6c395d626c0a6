"""How far a sensor error within a tolerance moves the outputs, and whether it changes the action, for many rows."""
