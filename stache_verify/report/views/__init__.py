"""The wording of the reports. For each kind of result in `results/NAME.py`, `NAME.view` builds its `Document`."""
