"""What `why` must say, by trying every subset on every state."""

import itertools


def subsets(count):
    return [set(chosen) for size in range(count + 1) for chosen in itertools.combinations(range(count), size)]


def minimal(family):
    return [own for own in family if not any(other < own for other in family)]


def reasons_by_definition(world, changes, seed, reach=None):
    """`changes` says whether a state has another action than the seed."""
    near = [state for state in world.states if reach is None or max(world.apart(state, seed)) <= reach]
    moves = [{i for i, code in enumerate(state) if code != seed[i]} for state in near if changes(state)]
    every = subsets(len(seed))
    sufficient = [held for held in every if all(held & moved for moved in moves)]
    contrastive = [free for free in every if any(moved <= free for moved in moves)]

    def named(columns):
        return [world.names[i] for i in sorted(columns)]

    return {
        "status": "proved",
        "complete": True,
        "sufficient": [named(held) for held in minimal(sufficient)],
        "contrastive": [named(free) for free in minimal(contrastive)],
        "necessary": named(set.intersection(*sufficient)),
        "irrelevant": named(every[-1].difference(*minimal(sufficient))),
    }
