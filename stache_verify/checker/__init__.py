"""Loads a certificate and its policies for `kernel/`, which judges it. It imports no solver, engine or task."""
