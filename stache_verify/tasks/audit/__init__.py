"""`audit`, and the steps that only it takes."""
