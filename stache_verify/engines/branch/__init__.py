"""Branch and bound: the one loop that splits cells. A `Goal` says what the cells are meant to show."""
