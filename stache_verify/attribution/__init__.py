"""Counterfactual Shapley Values."""
