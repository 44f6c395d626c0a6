"""The independent checker: `kernel/` decides, and the files beside it feed it. It imports no solver, engine or task."""
