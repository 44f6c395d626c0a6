"""One `map` over local processes, a Ray cluster and a checkpoint. Start at `team.py`."""
