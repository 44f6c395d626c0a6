"""Delimited text and logs, as people and their tools save them."""
