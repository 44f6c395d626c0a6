"""How large an expression may be. docs/reference/limits.md lists these."""

NUMBER_DIGITS = 60  # the largest decimal exponent of a number, + or -. A number may have 3 times as many digits
EXPRESSION_CHARACTERS = 4_000_000
EXPRESSION_NESTING = 100
EXPRESSION_NODES = 1_000_000  # the most terms in an expression, with shorthands written out
LINEAR_CASES = 4096  # the most cases into which a comparison of scores or controls, or a property, may expand
EXPONENT = 64  # the largest absolute value of the number after `**`
