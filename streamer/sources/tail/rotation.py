"""The names that rotation, editors and file managers give to a file's earlier self or its copy."""

import os
import re

from streamer.names import without_codec_suffix

# app.log.1, app.log-20260314, app.log.old
_ROTATED = re.compile(r"(.+?)(?:[._-]\d[\d._:T-]*|\.old|\.bak)")
# t.1.csv, t-20260314.csv
_WITH_EXTENSION = re.compile(r"(.+)(?:\.\d{1,3}|-20\d{6}(?:\d\d)?)(\.\w+)")
# app.log~, app.log.~2~, app.log.orig, "people - Copy (2)", "people (copy)"
_BACKUP = re.compile(
    r"(.+?)(?:\.~\d+~|~|[._-](?:bak|backup|orig|save|copy)|(?: -)? [Cc]opy(?: \(?\d+\)?)?| \(copy\))"
)


def earlier_names(name: str) -> set[str]:
    """Returns what a file may have been called before rotation: app.log.1.gz was app.log.1, and app.log."""
    return ({without_codec_suffix(name)} | _without_suffix(_ROTATED, name)) - {name}


def name_before_logrotate(name: str) -> str | None:
    """Returns t.csv for t.1.csv or t-20260314.csv, as logrotate's `extension` option names it, and else None."""
    rotated = _WITH_EXTENSION.fullmatch(without_codec_suffix(name))
    return rotated[1] + rotated[2] if rotated else None


def backed_up_names(name: str) -> set[str]:
    """Returns the names that a file may be a backup of: app.log for app.log~, people.csv for "people copy.csv"."""
    return _without_suffix(_BACKUP, name)


def _without_suffix(pattern: re.Pattern[str], name: str) -> set[str]:
    """Strips a suffix from the end of a name, or from before its extension, and returns each result.

    The pattern matches a text that has the suffix, and its first group is what comes before that.
    """
    plain_name = without_codec_suffix(name)
    names = set()
    for stem, extension in ((plain_name, ""), os.path.splitext(plain_name)):
        if match := pattern.fullmatch(stem):
            names.add(match[1] + extension)
    return names
