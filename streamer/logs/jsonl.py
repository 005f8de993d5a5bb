"""JSON objects: one on each line, or indented, or in an array."""

import json
import re
from decimal import Decimal
from functools import partial
from typing import Any

import msgspec

from streamer.logs.decoding import halves_as_text, json_decoder
from streamer.logs.fields import FieldReader
from streamer.logs.format import LogFormat, Part, Setting, part_of
from streamer.logs.ids import may_hold_an_id
from streamer.traces.spans import Fields

_decode = json_decoder(dict[str, Any])
_decode_array = json_decoder(list[msgspec.Raw])
_starts_like_json = re.compile(rb'\s*(?:\[\s*)?\{(?:\s*["}]|\n\s*\w+: )').match


def parse_object(text: bytes) -> dict[str, Any]:
    try:
        return _decode(text)
    except msgspec.DecodeError:
        if b"NaN" not in text and b"Infinity" not in text:
            raise
    # Python's own loggers write those two, though JSON has neither.
    record = json.loads(halves_as_text(text).decode(), parse_float=Decimal, parse_constant=str)
    return msgspec.convert(record, dict[str, Any])


class JsonReader(msgspec.Struct, frozen=True):
    fields: FieldReader

    def __call__(self, text: bytes, setting: Setting) -> Fields | list[Part] | None:
        try:
            record = parse_object(text)
        except ValueError as error:
            if text.lstrip().startswith(b"[") and _starts_like_json(text):
                return [
                    part_of(own, partial(self._item, own, setting)) for own in map(bytes, _decode_array(text))
                ]
            if not (_starts_like_json(text) or may_hold_an_id(text)):
                return None
            if isinstance(error, UnicodeError):
                raise
            raise ValueError(f"the line is not jsonl ({error}); see --format") from None
        return self.fields.read(record, setting, text)

    def _item(self, text: bytes, setting: Setting) -> Fields | None:
        return self.fields.read(parse_object(text), setting, text)

    def parse(self, text: bytes, setting: Setting) -> dict[str, Any]:
        return parse_object(bytes(_decode_array(text)[0]) if text.lstrip().startswith(b"[") else text)


FORMAT = LogFormat(lambda job: JsonReader(FieldReader.of(job)), _starts_like_json)
