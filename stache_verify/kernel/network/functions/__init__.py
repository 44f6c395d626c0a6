"""The operations of a graph. docs/internals/operations.md lists them, and says how to add one."""
