"""Shows results, and computes nothing. `views` make a `Document` of a result; `terminal` and `page` render it."""
