"""The policy together with what follows its actions."""
