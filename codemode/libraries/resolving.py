"""Which wheels a run needs, beyond what its executor has.

Dependencies are followed here and not by pip, for three reasons: markers must be those of the executor,
what it already has mustn't be fetched, and a dependency given by URL could make pip run its code.
"""

import re
import sys
from collections.abc import Callable, Iterable
from functools import reduce
from operator import and_

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from codemode.config import ClientConfig
from codemode.errors import LibraryError
from codemode.libraries.wheels import Wheel, WheelStore
from executor_sidecar.wire.messages import Description

__all__ = ["Wheel", "resolve", "wheels_for"]

# Models give the name that they import.
_DISTRIBUTIONS = {
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "docx": "python-docx",
    "pil": "pillow",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}
_NEXT_REQUIREMENT = re.compile(r",(?!\s*[<>=!~])")
_PLAIN = re.compile(r"[A-Za-z0-9][\w.-]*(\s*(==|!=|<=|>=|~=|<|>)\s*[\w.*+!]+\s*,?)*", re.ASCII)
_ARCHIVES = (".whl", ".zip", ".tar", ".gz", ".tgz", ".bz2", ".tbz", ".xz", ".txz", ".tlz", ".lz", ".lzma")
_MAX_ROUNDS = 30


def wheels_for(libraries: Iterable[str], config: ClientConfig, describe: Callable[[], Description]) -> list[Wheel]:
    """The wheels to send for a run's `libraries`. Raises LibraryError for one that isn't allowed or can't be had."""
    wanted = list(_requirements(libraries))
    if not wanted:
        return []
    executor = describe()
    missing = [requirement for requirement in wanted if not _has(executor, requirement.name, requirement.specifier)]
    allowed = set(map(canonicalize_name, config.allowed_libraries))
    for requirement in missing:
        if not allowed & {"*", requirement.name}:
            raise LibraryError(
                f"the executor lacks '{requirement}', and installing it isn't allowed; "
                f"add '{requirement.name}' to the setting allowed_libraries"
            )
    return resolve(wanted, executor, WheelStore(config.wheel_cache_dir, executor)) if missing else []


def _requirements(libraries: Iterable[str]) -> Iterable[Requirement]:
    for text in (part.strip() for entry in libraries for part in _NEXT_REQUIREMENT.split(str(entry))):
        if not text or text.partition(".")[0] in sys.stdlib_module_names:
            continue
        try:
            requirement = Requirement(text) if _PLAIN.fullmatch(text) else None
        except InvalidRequirement:
            requirement = None
        if requirement is None or requirement.name.lower().endswith(_ARCHIVES):
            raise LibraryError(f"{text!r} isn't a library: give a name and maybe a version, as in 'pyyaml>=6'")
        name = canonicalize_name(requirement.name)
        requirement.name = _DISTRIBUTIONS.get(name, name)
        yield requirement


def resolve(wanted: list[Requirement], executor: Description, store: WheelStore) -> list[Wheel]:
    """Choose wheels until all that they require is met. There is no backtracking: a conflict is an error."""
    chosen: dict[str, Wheel] = {}
    for _ in range(_MAX_ROUNDS):
        needs = _needs(wanted, chosen, dict(executor.markers))
        chosen = {name: wheel for name, wheel in chosen.items() if name in needs}
        unmet = {
            name: specifier
            for name, specifier in needs.items()
            if not (_allows(specifier, chosen[name].version) if name in chosen else _has(executor, name, specifier))
        }
        if not unmet:
            return list(chosen.values())
        chosen |= store.get(unmet)
    raise LibraryError(f"the requirements on {', '.join(unmet)} conflict; give versions that fit together")


def _needs(wanted: list[Requirement], chosen: dict[str, Wheel], markers: dict[str, str]) -> dict[str, SpecifierSet]:
    specifiers: dict[str, list[SpecifierSet]] = {}
    followed = set()
    pending = list(wanted)
    while pending:
        requirement = pending.pop()
        if requirement.url:
            raise LibraryError(f"a dependency on {requirement.name} is given by URL, which is never followed")
        name = canonicalize_name(requirement.name)
        specifiers.setdefault(name, []).append(requirement.specifier)
        for extra in {"", *requirement.extras} if name in chosen else ():
            if (name, extra) not in followed:
                followed.add((name, extra))
                environment = markers | {"extra": extra}
                pending += [
                    need for need in chosen[name].requires if not need.marker or need.marker.evaluate(environment)
                ]
    return {name: reduce(and_, parts) for name, parts in specifiers.items()}


def _has(executor: Description, name: str, specifier: SpecifierSet) -> bool:
    return name in executor.packages and _allows(specifier, executor.packages[name])


def _allows(specifier: SpecifierSet, version: str) -> bool:
    try:
        return specifier.contains(version, prereleases=True)
    except InvalidVersion:
        return not specifier
