"""Chooses which members of an archive a job reads."""

import logging
import re
from fnmatch import fnmatchcase

from streamer.errors import StreamerError
from streamer.job import Job
from streamer.sources.archives.format import Directory, Entry, archive_by_name
from streamer.sources.discovery import is_table
from streamer.sources.workbooks.naming import SHEET_SUFFIX, is_sheet

log = logging.getLogger(__name__)


def member_matches(name: str, pattern: str) -> bool:
    """Tells whether a member's full name, base name or name as a sheet equals a pattern, or fits it as a glob.

    A pattern that starts with a slash is one member's full name, and no glob.
    """
    if pattern.startswith("/"):
        return name.removeprefix("/") == pattern[1:]
    base_name = name.rpartition("/")[2]
    spellings = (name, base_name, name.removesuffix(SHEET_SUFFIX))
    return any(spelling == pattern or fnmatchcase(spelling, pattern) for spelling in spellings)


def _is_hidden(name: str) -> bool:
    """Tells whether any part of a path is __MACOSX or starts with a dot, other than . and .. themselves."""
    return any(part == "__MACOSX" or re.match(r"\.(?!\.?$)", part) for part in name.split("/"))


def is_wanted_member(job: Job, name: str) -> bool:
    if name.endswith("/") or _is_hidden(name):
        return False
    if job.member:
        return any(member_matches(name, pattern) for pattern in job.member)
    return is_table(name) or is_sheet(name) or (job.reads_logs and not archive_by_name(name))


def wanted_entries(job: Job, archive: str, directory: Directory) -> list[Entry]:
    """Returns the entries that a job reads, and logs their warnings. `archive` is the name for those."""
    if job.reads_logs and any(is_sheet(entry.member.name) for entry in directory.entries):
        raise StreamerError(f"{archive} is a workbook; streamer csv reads those")
    chosen = [
        entry
        for entry in directory.entries
        if is_wanted_member(job, entry.member.name) and (job.member or not entry.is_hidden)
    ]
    for entry in chosen:
        if entry.warning:
            log.warning("%s/%s has %s", archive, entry.member.name, entry.warning)
    return chosen
