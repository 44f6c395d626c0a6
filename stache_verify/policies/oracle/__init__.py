"""Asking a policy about states: batches, near ties and workers."""
