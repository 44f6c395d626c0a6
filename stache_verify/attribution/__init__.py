"""Counterfactual Shapley Values, from "Explaining Reinforcement Learning: A Counterfactual Shapley Values Approach".

A `game` weighs the actions' scores. A source gives the game's value when only a coalition of factors is seen:
`averaging` for a given policy, `merging` for the task. `shapley` splits that value among the players.
"""
