"""Counterfactual Shapley Values, from "Explaining Reinforcement Learning: A Counterfactual Shapley Values Approach".

The players are factors, or groups of them. A `game` is a weighted sum of the actions' scores. v(C) is the game's value
when only the coalition C of factors is seen. A "source" (--source) is a way to compute v(C): those in `averaging`
explain a given policy, and those in `merging` explain the task itself, by solving it.
`shapley` splits the value among the players, and `outcome` writes the result.
"""
