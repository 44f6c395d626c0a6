"""The searches for proofs and counterexamples. None is trusted: the kernel checks what they find."""
