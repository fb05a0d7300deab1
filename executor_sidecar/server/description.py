"""What this executor's Python is and has, so that the host can choose wheels for it."""

import platform
from functools import cache
from importlib.metadata import distributions

from packaging.markers import default_environment
from packaging.tags import platform_tags
from packaging.utils import canonicalize_name as normalise

from executor_sidecar.wire import PROTOCOL
from executor_sidecar.wire.messages import Description
from executor_sidecar.worker.confinement import import_paths

__all__ = ["describe_python", "installed_packages", "normalise"]


@cache
def installed_packages() -> dict[str, str]:
    """What scripts can import. An editable install lies outside the paths that they may read."""
    packages: dict[str, str] = {}
    for package in distributions(path=import_paths()):
        if '"editable":true' not in (package.read_text("direct_url.json") or "").replace(" ", ""):
            metadata = package.metadata
            packages.setdefault(normalise(metadata["Name"] or ""), metadata["Version"] or "")
    packages.pop("", None)
    return packages


@cache
def describe_python() -> Description:
    return Description(
        protocol=PROTOCOL,
        python_version=platform.python_version(),
        platforms=list(platform_tags()),
        markers={name: str(value) for name, value in default_environment().items()},
        packages=installed_packages(),
    )
