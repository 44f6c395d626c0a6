"""A solver-backed verifier of reinforcement-learning policies."""
