"""One `map` over threads, local processes, a Ray cluster and a checkpoint. Start at `team.py`."""
