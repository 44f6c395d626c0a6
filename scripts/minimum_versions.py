"""Print the lowest version that pyproject.toml allows for each dependency, as constraints for pip.

Each is pinned exactly, so a minimum that cannot be installed beside the others fails instead of being raised.
"""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
for group in (project["dependencies"], *project["optional-dependencies"].values()):
    for requirement in group:
        if bound := re.match(r"([\w.-]+)(?:\[.*\])?\s*>=\s*([\w.]+)", requirement):
            print(f"{bound[1]}=={bound[2]}")
