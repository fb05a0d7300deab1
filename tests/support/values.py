"""Every kind of value that crosses the bridge unchanged, for property tests."""

from datetime import UTC, timedelta, timezone
from zoneinfo import ZoneInfo

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))

_zones = st.sampled_from([None, UTC, timezone(timedelta(hours=-3, minutes=-30)), ZoneInfo("Europe/Paris")])
_keys = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.integers(-(2**200), 2**200),
    st.floats(allow_nan=False),
    st.text(st.characters()),
    st.binary(),
    st.decimals(allow_nan=False),
    st.uuids(),
    st.dates(),
    st.times(timezones=_zones),
    st.datetimes(timezones=_zones),
    st.timedeltas(),
)
_hashable = _keys | st.tuples(_keys, _keys) | st.frozensets(_keys, max_size=2)
values = st.recursive(
    _keys | st.floats() | st.decimals() | st.sets(_hashable, max_size=3),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(_hashable, inner),
    max_leaves=12,
)


def exactly(value):
    """A form that is equal only where types, order, signs and zones are too."""
    if isinstance(value, dict):
        return "dict", [(exactly(key), exactly(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value).__name__, [exactly(item) for item in value]
    if isinstance(value, set | frozenset):
        return type(value).__name__, sorted(repr(exactly(item)) for item in value)
    return repr(value)
