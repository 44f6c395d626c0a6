"""What is said of each kind of result. A module has the name of the result's module, and a function `view`."""
