"""Times as logs spell them, to ISO 8601."""

import re
from datetime import datetime, timedelta
from typing import NamedTuple

from streamer.logs.format import Setting
from streamer.traces import times
from streamer.zones import zone_named

_MONTHS = {
    name: n
    for n, name in enumerate(
        ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"], 1
    )
}
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_DAY = "(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )?"
MOMENT = re.compile(
    r"(?<![\d:])(?:"
    r"(?P<year>\d{4})[-/.](?P<month>\d\d)[-/.](?P<day>\d\d)(?:T|_| - | {1,2})"
    rf"|{_DAY}(?P<day2>\d\d?)[-/ ](?P<name2>{_MONTH})[-/ ](?P<year2>\d{{4}})[: ]"  # the common log format, and mail's
    rf"|{_DAY}(?P<name3>{_MONTH}) {{1,2}}(?P<day3>\d\d?),? (?:(?P<year3>\d{{4}}) )?"  # syslog
    r"|\b[IWEF](?P<month4>[01]\d)(?P<day4>[0-3]\d) "  # klog
    r"|(?P<unsure>\d\d?[-/.]\d\d?[-/.]\d{2,4},? ))?"
    r"(?P<hour>\d\d?):(?P<rest>\d\d:\d\d)(?:[.,](?P<fraction>\d{1,9})\d{0,9})?(?: (?P<half>[AP]M)\b)?"
    r"(?: (?P<year5>[12]\d{3})(?=\]))?"  # Apache's error log
    r"(?: ?(?P<offset>[+-]\d\d:?\d\d|(?<! )[+-]\d\d)(?!\d)(?: [A-Z]{3,5}\b(?<=[TC]))?| ?(?P<utc>Z|UTC|GMT)\b"
    r"| (?P<abbreviation>[A-Z]{1,3}[SDE]T)\b)?",
    re.ASCII,
)
_has_zone = re.compile(r"Z$|[+-]\d\d(?::?\d\d)?$").search
_QUARTER_HOUR = 900


class Moments(NamedTuple):
    """One job's way to read times."""

    unit: str | None
    format: str | None
    zone: str | None

    def read(self, value: object, setting: Setting, is_lone: bool = True) -> tuple[str, bool]:
        """The time, and whether it was taken to be UTC for want of a zone. Raises ValueError.

        One that lacks a date or a zone gives way to the envelope's if it `is_lone`, and else takes its zone from that.
        """
        if self.format and isinstance(value, str) and not times.is_iso(value):
            text = self._formatted(value, setting)
        elif not isinstance(value, str) or times.is_number(value):
            return times.epoch_text(value, self.unit), False
        else:
            text = value if times.is_iso(value) else self._respelled(value, setting)
        if _has_zone(text, 19):
            return text, False
        if setting.time and is_lone:
            return setting.time, False
        if setting.time and not self.zone:
            ahead = (times.instant(text) - times.instant(setting.time)).total_seconds()
            if abs(minutes := round(ahead / _QUARTER_HOUR) * 15) <= 14 * 60:
                return text + _offset(timedelta(minutes=minutes)), False
        if not self.zone:
            return text, True
        return text + _offset(
            zone_named(self.zone).utcoffset(times.instant(text).replace(tzinfo=None))
        ), False

    def _formatted(self, value: str, setting: Setting) -> str:
        assert self.format
        has_year = bool(re.search("%[YyGcx]", self.format))
        try:
            moment = (
                datetime.strptime(value, self.format)
                if has_year
                else datetime.strptime(f"2000 {value}", f"%Y {self.format}")
            )
        except ValueError:
            raise ValueError(f'"{value[:40]}" does not fit --time-format {self.format}') from None
        text = moment.isoformat(timespec="microseconds" if "%f" in self.format else "seconds")
        if has_year:
            return text
        return self._dated(setting, text[5:10] if re.search("%[dj]", self.format) else None, text[11:])

    def _respelled(self, value: str, setting: Setting) -> str:
        if not (
            found := MOMENT.fullmatch(value.partition(" m=")[0].strip("[] "))
        ):  # Go may add a monotonic clock.
            raise ValueError(f'"{value[:40]}" is no time that is known; describe it with --time-format')
        if found["unsure"] or (found["abbreviation"] and not self.zone):
            if setting.time:
                return setting.time
            remedy = (
                "its day and month could be swapped; give --time-format"
                if found["unsure"]
                else "name its zone with --timezone"
            )
            raise ValueError(f'the time "{value[:40]}" is ambiguous: {remedy}')
        hour = int(found["hour"]) % 12 + 12 * (found["half"] == "PM") if found["half"] else int(found["hour"])
        clock = f"{hour:02}:{found['rest']}{'.' * bool(found['fraction'])}{found['fraction'] or ''}"
        offset = (found["offset"] or "").replace(":", "")
        clock += f"{offset[:3]}:{offset[3:] or '00'}" if offset else "Z" * bool(found["utc"])
        name, year = (
            found["name2"] or found["name3"],
            found["year"] or found["year2"] or found["year3"] or found["year5"],
        )
        month = _MONTHS[name.lower()] if name else found["month"] or found["month4"]
        day = found["day"] or found["day2"] or found["day3"] or found["day4"]
        date = f"{int(month):02}-{int(day):02}" if day else None
        return f"{year}-{date}T{clock}" if year and date else self._dated(setting, date, clock)

    def _dated(self, setting: Setting, date: str | None, clock: str) -> str:
        """The last such moment that is not well after the file's time."""
        if setting.time:
            return setting.time
        written = datetime.fromtimestamp(setting.file_time, zone_named(self.zone or "UTC"))
        if date:
            latest = written + timedelta(days=2)
            year = latest.year - (date > f"{latest:%m-%d}")
            return f"{year - year % 4 * (date == '02-29')}-{date}T{clock}"
        latest = written + timedelta(hours=1)
        return f"{latest - timedelta(days=clock > f'{latest:%H:%M:%S}'):%Y-%m-%d}T{clock}"


def _offset(ahead: timedelta | None) -> str:
    minutes = round(ahead.total_seconds() / 60) if ahead else 0
    return f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}" if minutes else "Z"
