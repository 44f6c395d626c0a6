"""Translators from other libraries' networks into the graph."""
