"""Engines that ask about every state. They share no search code with the cover."""
