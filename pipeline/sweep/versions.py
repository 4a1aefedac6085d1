"""What must be equal on all machines of a cluster. Our code is sent to them, but not what it was installed with."""

import platform
from collections.abc import Mapping
from functools import cache
from importlib import metadata

from pipeline.errors import UserError


@cache
def versions() -> dict[str, str]:
    """Python's patch level is left to Ray, which needs it equal only between nodes."""
    installed = next((found.version for found in metadata.distributions(name="infosweep")), "not installed")
    return {"Python": ".".join(platform.python_version_tuple()[:2]), "infosweep": installed}


def check_versions(expected: Mapping[str, str]) -> None:
    for name, found in versions().items():
        if found != expected[name]:
            raise UserError(
                f"on node {platform.node()}, {name} is {found}, and where the sweep was started it is "
                f"{expected[name]}. Install the same on both"
            )
