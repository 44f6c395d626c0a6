"""Properties of the policy together with the dynamics. Under noise an adversary picks the misreading at each step."""
