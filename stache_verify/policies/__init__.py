"""Loading policies, and the oracle through which every search queries them."""
