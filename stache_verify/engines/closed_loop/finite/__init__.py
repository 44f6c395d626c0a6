"""The closed loop with finite dynamics. Under noise, an adversary picks the misreading at each step."""
