"""Continuous plants: equations that give the next real-valued state, and the real environment behind them."""
