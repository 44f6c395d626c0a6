"""A loader for each way in which a policy is given."""
