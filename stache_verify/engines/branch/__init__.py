"""Branch and bound: the one loop that splits cells, whatever it is that they are to show."""
