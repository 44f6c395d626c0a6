"""How large an expression may be. docs/reference/limits.md lists these."""

NUMBER_DIGITS = 60  # of a number, and the size of its exponent
EXPRESSION_CHARACTERS = 200_000
EXPRESSION_NESTING = 100
EXPRESSION_NODES = 200_000  # with shorthands written out
LINEAR_CASES = 4096  # into which a comparison of scores or controls, or a property, is written out
EXPONENT = 64  # after `**`, either way
