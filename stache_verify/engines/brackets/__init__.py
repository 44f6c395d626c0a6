"""Counts too large to enumerate, bracketed by cells that their own linear bounds cut."""
