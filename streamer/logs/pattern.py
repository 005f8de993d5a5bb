"""Any other line, by the named groups of --pattern."""

from typing import TYPE_CHECKING, Any

import msgspec

from streamer.errors import UsageError
from streamer.logs.fields import MAPPABLE, FieldReader
from streamer.logs.format import LogFormat, Setting
from streamer.logs.keys import ROLES
from streamer.regexes import check_pattern, compiled
from streamer.traces.spans import Fields

if TYPE_CHECKING:
    from streamer.job import TracesJob


class PatternReader(msgspec.Struct, frozen=True):
    fields: FieldReader
    pattern: str

    def __call__(self, text: bytes, setting: Setting) -> Fields | None:
        return self.fields.read(self.parse(text, setting), setting)

    def parse(self, text: bytes, setting: Setting) -> dict[str, Any]:
        search = compiled(self.pattern).search
        if not (found := search(text.decode()) or (setting.wrapped and search(setting.wrapped.decode()))):
            raise ValueError("the line does not match --pattern")
        return dict(found.groupdict())


def _reader(job: "TracesJob") -> PatternReader:
    groups, fields = check_pattern("--pattern", job.pattern or "").groupindex, FieldReader.of(job)
    given = {ROLES.index(name): (name,) for name in MAPPABLE if name in groups or name == "trace"} | dict(
        fields.given
    )
    missing = [
        key for key in (*(key for keys in given.values() for key in keys), *job.keep) if key not in groups
    ]
    if missing or not any(ROLES[role] in ("time", "start", "end") for role in given):
        raise UsageError(f"--pattern needs a named group for {', '.join(missing) or 'time, start or end'}")
    return PatternReader(fields._replace(given=tuple(given.items())), job.pattern or "")


FORMAT = LogFormat(_reader)
