"""From a state to the observation that the policy gets."""
