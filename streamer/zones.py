"""Time zones by the names that users give, or as a database server has them."""

from bisect import bisect_right
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from itertools import pairwise

# A name, or each change of its offset: the second since 1970, and the seconds that it is then ahead of UTC.
Zone = str | tuple[tuple[int, int], ...]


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


@lru_cache
def has_summer_time(name: str) -> bool:
    """Tells whether the zone's clocks have been put back since 1970, as far as a look at each quarter shows."""
    offsets = [
        zone_named(name).utcoffset(datetime(year, month, 1)) or timedelta()
        for year in range(1970, 2040)
        for month in (1, 4, 7, 10)
    ]
    return any(later < earlier for earlier, later in pairwise(offsets))


def to_utc(local: datetime, zone: Zone) -> datetime | None:
    """Neither has a tzinfo. None if clocks there skip that time; if they show it twice, the first."""
    if isinstance(zone, str):
        moment = local.replace(tzinfo=zone_named(zone)).astimezone(UTC)
        is_real = moment.astimezone(zone_named(zone)).replace(tzinfo=None) == local
        return moment.replace(tzinfo=None) if is_real else None
    second = int(local.replace(tzinfo=UTC).timestamp())

    def offset_at(moment: int) -> int:
        return zone[max(0, bisect_right(zone, (moment, 1 << 20)) - 1)][1]

    offsets = (offset_at(second + shift) for shift in (-86400, 86400))
    return next((local - timedelta(seconds=own) for own in offsets if offset_at(second - own) == own), None)
