"""The goal for each kind of claim: what its search must prove, and what counts as a counterexample."""
