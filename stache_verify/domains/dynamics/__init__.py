"""What follows an action in a finite domain."""
