"""Tables of actions or scores, with a row for each state."""
