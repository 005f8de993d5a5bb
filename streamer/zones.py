"""Time zones by the names that users give."""

from datetime import UTC, datetime, tzinfo
from functools import lru_cache


@lru_cache
def zone_named(name: str) -> tzinfo:
    """From Europe/Paris, UTC or +02:00. Raises ValueError."""
    if name.upper() == "UTC":
        return UTC
    if name.startswith(("+", "-")):
        return datetime.strptime(name, "%z").tzinfo or UTC
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name)
    except (KeyError, OSError):
        raise ValueError(name) from None
