"""Values as JSON, and text cut to a length."""

import base64
import json
import math
from datetime import date, time
from decimal import Decimal
from typing import Any

_JSON_INT_BITS = 14_000  # Python won't print or parse more than 4,300 digits.
_DECIMAL_INT_BITS = 1_000_000  # Past this, finding the digits would stall the host.


def as_json(value: object) -> str:
    """Strict JSON for any value that can cross the bridge."""
    text = json.dumps(jsonable(value), ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode()  # A lone surrogate becomes its JSON escape.


def jsonable(value: Any) -> Any:
    match value:
        case None | str():
            return value
        case int() if value.bit_length() > _JSON_INT_BITS:
            return hex(value) if value.bit_length() > _DECIMAL_INT_BITS else str(Decimal(value))
        case int():
            return value
        case float():
            return value if math.isfinite(value) else None
        case dict():
            return {_json_key(key): jsonable(item) for key, item in value.items()}
        case list() | tuple():
            return [jsonable(item) for item in value]
        case set() | frozenset():
            return sorted(map(jsonable, value), key=lambda item: (0, item) if type(item) is int else (1, str(item)))
        case bytes():
            return base64.b64encode(value).decode()
        case date() | time():
            return value.isoformat()
    return str(value)


def _json_key(key: object) -> str:
    plain = jsonable(key)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def is_unicode(text: str) -> bool:
    """False for a lone surrogate, which no encoding carries."""
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def shorten(text: str, limit: int) -> str:
    """At most `limit` characters: the head and the tail, around a marker."""
    if len(text) <= limit:
        return text
    kept = limit - len(f" [... {len(text):,} characters dropped ...] ")
    if kept < 2:
        return text[:limit]
    return f"{text[: kept - kept // 2]} [... {len(text) - kept:,} characters dropped ...] {text[-(kept // 2) :]}"
