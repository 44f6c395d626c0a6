"""What a state looks like to the policy, and what follows it: encoders, dynamics, built-ins, domain files."""
