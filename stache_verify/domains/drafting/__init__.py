"""Drafting a domain file from the spaces of an environment or a saved policy."""
