"""`check`, for the certified policy or a retrained one."""
