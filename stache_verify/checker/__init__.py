"""The independent checker. It imports no solver, engine or task, and trusts nothing in the file."""
