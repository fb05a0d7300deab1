"""PyYAML goes by exact types, so it would refuse a row that has names, or write it as a Python object."""

from typing import Any

from executor_sidecar.wire.values.rows import Named


def represent_as_plain(representer: Any) -> None:
    """Patches yaml.representer."""
    for kind in (representer.SafeRepresenter, representer.Representer):
        kind.add_multi_representer(Named, lambda dumper, row: dumper.represent_data(row[:]))
