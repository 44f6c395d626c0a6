"""Z3, and the SMT-LIB text that it reads."""
