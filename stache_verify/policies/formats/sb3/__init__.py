"""Stable-Baselines3 and sb3-contrib policies, from a zip or live."""
