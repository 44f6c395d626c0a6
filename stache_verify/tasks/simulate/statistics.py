"""What a sample of episodes allows one to say, at 95% confidence."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import betaincinv, stdtrit

CONFIDENCE = 0.95


def rate_at_most(failures: int, episodes: int, confidence: float = CONFIDENCE) -> float:
    """The one-sided Clopper-Pearson upper bound on the failure rate, at this `confidence`."""
    return 1.0 if failures == episodes else float(betaincinv(failures + 1, episodes - failures, confidence))


def rate_at_least(failures: int, episodes: int) -> float:
    return 1 - rate_at_most(episodes - failures, episodes)


def rate_interval(count: int, trials: int) -> tuple[float, float]:
    """The two-sided Clopper-Pearson interval."""
    each = (1 + CONFIDENCE) / 2
    return 1 - rate_at_most(trials - count, trials, each), rate_at_most(count, trials, each)


def mean(values: Sequence[float]) -> float | None:
    return math.fsum(values) / len(values) if values else None


def interval(values: Sequence[float]) -> tuple[float, float] | None:
    """Student's two-sided interval for the mean. One value gives none."""
    if (count := len(values)) < 2:
        return None
    middle = math.fsum(values) / count
    half = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2) * np.std(values, ddof=1)) / math.sqrt(count)
    return middle - half, middle + half
