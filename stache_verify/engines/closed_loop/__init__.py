"""Properties of the closed loop: the policy together with the dynamics or the plant that it controls."""
