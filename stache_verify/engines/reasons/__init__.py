"""The minimal sufficient and contrastive sets of a decision: Z3 proposes sets, and covers decide them."""
