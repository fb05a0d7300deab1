"""Which packages to tell a model about. An environment holds hundreds, and most are of no use to a script."""

from contextlib import suppress
from functools import cache
from importlib import metadata
from typing import Protocol
from weakref import WeakKeyDictionary

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from codemode.errors import ExecutorConnectionError
from executor_sidecar.wire.messages import Description

# Distribution, and its module where that differs. Clients of the network are left out, as there is none.
_USEFUL = (
    "numpy pandas polars pyarrow duckdb scipy scikit-learn:sklearn statsmodels sympy matplotlib seaborn plotly "
    "networkx pillow:PIL opencv-python:cv2 opencv-python-headless:cv2 scikit-image:skimage openpyxl xlsxwriter "
    "python-docx:docx python-pptx:pptx pypdf pdfplumber reportlab beautifulsoup4:bs4 lxml pyyaml:yaml jinja2 "
    "python-dateutil:dateutil tabulate shapely geopandas xarray xgboost lightgbm nltk torch"
)
_MODULES = {name: module or name for name, _, module in (entry.partition(":") for entry in _USEFUL.split())}
_PATIENCE_SECONDS = 5


class Executor(Protocol):
    """As much of a connection as is needed here."""

    is_remote: bool

    def describe(self, timeout: float | None = None) -> Description: ...


_remote: WeakKeyDictionary[Executor, list[str]] = WeakKeyDictionary()


def worth_naming(executor: Executor) -> list[str]:
    """Names of packages that scripts can import, the most useful first."""
    if not executor.is_remote:
        # An embedded executor has this process's packages. Not starting it keeps the client fit to be forked.
        return [module for name, module in _MODULES.items() if _requirements(name) is not None]
    if executor not in _remote:
        try:
            installed = executor.describe(_PATIENCE_SECONDS).packages
        except ExecutorConnectionError:  # It may be up by the first run, which otherwise reports this.
            return []
        added = sorted(installed.keys() - _MODULES.keys() - _plumbing())
        _remote[executor] = [module for name, module in _MODULES.items() if name in installed] + added
    return _remote[executor]


@cache
def _plumbing() -> set[str]:
    """What an image holds only because the executor or a well-known package needs it."""
    found = {"codemode", "pip", "pyseccomp", "setuptools", "wheel", *_MODULES}
    pending = list(found)
    while pending:
        needed = set(_requirements(pending.pop()) or ()) - found
        found |= needed
        pending += needed
    return found


@cache
def _requirements(name: str) -> list[str] | None:
    """None if the distribution isn't installed here."""
    with suppress(metadata.PackageNotFoundError):
        lines = metadata.requires(name) or ()
        return [canonicalize_name(Requirement(line).name) for line in lines if "extra" not in line.partition(";")[2]]
    return None
