"""What is claimed, about what, and how a certificate writes it."""
