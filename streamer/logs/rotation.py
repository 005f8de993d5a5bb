"""Which files belong to one rotated log. A line or a stack trace may start in one of them and end in the next."""

import re
from collections import defaultdict
from collections.abc import Sequence

from streamer.names import without_codec_suffix

# Matches only at the end of the name, as in app.log.1 and app.log-20260314. That is how tools such as logrotate name
# files, and only such an outside tool can cut a record in two.
_ROTATION = re.compile(r"(?:\.(?P<number>\d{1,4})|[.-](?P<date>\d{4}-?\d\d-?\d\d[\d._:T-]*))$")


def log_and_turn(path: str) -> tuple[str, tuple[int, int, str]]:
    """Gives the path that a file had before it was rotated, and a key that sorts the log's files oldest first.

    So app.log.2.gz, app.log.1 and app.log all give app.log, and sort in that order. The key is (0 if rotated and else
    1, the negated number, the date).
    """
    path = without_codec_suffix(path)
    rotation = _ROTATION.search(path)
    if not rotation:
        return path, (1, 0, "")
    return path[: rotation.start()], (0, -int(rotation["number"] or 0), rotation["date"] or "")


def logs_among(paths: Sequence[str]) -> list[list[int]]:
    """Groups `paths` by log, and gives the indexes of each log's files, oldest first.

    The logs are in the order in which they first appear in `paths`.
    """
    logs_and_keys = list(map(log_and_turn, paths))
    logs: dict[str, list[int]] = defaultdict(list)
    for index, (log, _) in enumerate(logs_and_keys):
        logs[log].append(index)
    return [sorted(indexes, key=lambda index: logs_and_keys[index][1]) for indexes in logs.values()]
