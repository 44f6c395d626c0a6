"""Counterfactual Shapley Values, from "Explaining Reinforcement Learning: A Counterfactual Shapley Values Approach".

The players are factors, or groups of them. A `game` is a weighted sum of the actions' scores. A source gives v(C), the
game's value when only the coalition C of factors is seen: `averaging` for a given policy, `merging` for the task.
`shapley` splits that value among the players, and `outcome` writes the result.
"""
