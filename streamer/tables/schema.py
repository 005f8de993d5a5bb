"""Reading a Table Schema or a Data Package. A rule that would not be enforced is an error."""

import json
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, get_args

import msgspec
from pydantic_core import SchemaError

from streamer.errors import UsageError
from streamer.tables import patterns
from streamer.tables.naming import loosely
from streamer.tables.values import (
    FIXED_DIGITS,
    NUMERIC,
    STRING_FORMATS,
    Field,
    InvalidError,
    Type,
    canonical,
    identity,
)

FieldsMatch = Literal["exact", "equal", "subset", "superset", "partial"]


class Schema(NamedTuple):
    fields: tuple[Field, ...]
    primary_key: tuple[str, ...] = ()
    unique_keys: tuple[tuple[str, ...], ...] = ()
    fields_match: FieldsMatch = "subset"


class Resource(NamedTuple):
    """A schema, for the files with one of these names, or for all if there is none."""

    names: tuple[str, ...]
    schema: Schema
    delimiter: str | None = None


class _Missing(msgspec.Struct):
    value: str


class _Constraints(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    required: bool = False
    unique: bool = False
    pattern: str | None = None
    enum: list[Any] | None = None
    minimum: Any = None
    maximum: Any = None
    exclusive_minimum: Any = None
    exclusive_maximum: Any = None
    min_length: int | None = None
    max_length: int | None = None


class _Field(msgspec.Struct, rename="camel"):
    name: str
    type: str = "string"
    format: str = "default"
    missing_values: list[str | _Missing] | None = None
    true_values: tuple[str, ...] = ("true", "1")
    false_values: tuple[str, ...] = ("false", "0")
    decimal_char: str = "."
    group_char: str | None = None
    bare_number: bool = True
    scale: Annotated[int, msgspec.Meta(ge=0, le=FIXED_DIGITS)] | None = None
    constraints: _Constraints = msgspec.field(default_factory=_Constraints)


class _Schema(msgspec.Struct, rename="camel"):
    fields: list[dict[str, Any]]
    missing_values: list[str | _Missing] = []
    primary_key: str | tuple[str, ...] = ()
    unique_keys: tuple[tuple[str, ...], ...] = ()
    unique_nulls: bool = True
    fields_match: FieldsMatch = "subset"


class _Resource(msgspec.Struct):
    name: str = ""
    path: str | tuple[str, ...] = ()
    schema: str | dict[str, Any] | None = None
    dialect: dict[str, Any] = {}


_RULES = {
    loosely(name)
    for kind in (_Constraints, _Field, _Schema)
    for name in (*kind.__struct_encode_fields__, "foreignKeys", "categories", "constraint", "primaryKeys")
} - {"name", "type", "format", "scale"}
_USUAL_DIALECT = {"header": True, "quoteChar": '"', "doubleQuote": True, "headerRows": [1]}
_HARMLESS_DIALECT = {"delimiter", "lineTerminator", "skipInitialSpace", "csvddfVersion", "$schema"}


def read_resources(text: bytes, load: Callable[[str], bytes]) -> list[Resource]:
    """`load` fetches a schema that a Data Package names by its path."""
    try:
        document = _json(text)
        if "resources" not in document:
            return [Resource((), _schema(document))]
        resources = msgspec.convert(document["resources"], list[_Resource])
        return [_resource(resource, load) for resource in resources if resource.schema is not None]
    except (ValueError, RecursionError) as error:
        raise UsageError(str(error)) from None


def _json(text: bytes) -> dict[str, Any]:
    try:
        return msgspec.convert(json.loads(text, parse_float=Decimal), dict[str, Any])
    except json.JSONDecodeError as error:
        raise UsageError(f"it is not JSON: {error}") from None


def _resource(resource: _Resource, load: Callable[[str], bytes]) -> Resource:
    for key, value in resource.dialect.items():
        if key not in _HARMLESS_DIALECT and _USUAL_DIALECT.get(key) != value:
            raise UsageError(f'the dialect\'s {key} in resource "{resource.name}" is not supported')
    document = _json(load(resource.schema)) if isinstance(resource.schema, str) else resource.schema or {}
    delimiter = resource.dialect.get("delimiter")
    if delimiter is not None and not (isinstance(delimiter, str) and re.fullmatch(r'[^"\r\n\0]', delimiter)):
        raise UsageError(f'the delimiter of resource "{resource.name}" must be one character')
    return Resource((*_as_tuple(resource.path), resource.name), _schema(document), delimiter)


def _as_tuple(names: str | tuple[str, ...]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else names


def _refuse_stray_rules(document: Mapping[str, Any], kind: type[msgspec.Struct]) -> None:
    """Other keys are metadata, but one that looks like a rule would be ignored where it stands."""
    for key, value in document.items():
        if key not in kind.__struct_encode_fields__ and loosely(key) in _RULES and value != []:
            raise UsageError(
                f"{key} would not be enforced: it is unsupported, misspelled or in the wrong place"
            )


def _schema(document: dict[str, Any]) -> Schema:
    _refuse_stray_rules(document, _Schema)
    given = msgspec.convert(document, _Schema)
    primary_key, unique_keys = _as_tuple(given.primary_key), list(given.unique_keys)
    if not given.unique_nulls:
        raise UsageError("uniqueNulls: false is not supported")
    fields: dict[str, Field] = {}
    for entry in given.fields:
        try:
            _refuse_stray_rules(entry, _Field)
            field = msgspec.convert(entry, _Field)
            if not field.name or field.name in fields:
                raise UsageError("its name is empty or is used twice")
            fields[field.name] = _field(field, given.missing_values, field.name in primary_key)
        except (UsageError, ValueError) as error:
            raise UsageError(f'field "{entry.get("name", "")}": {error}') from None
        if field.constraints.unique:
            unique_keys.append((field.name,))
    if not fields or () in unique_keys:
        raise UsageError("it has no fields, or a key has none")
    for name in (name for key in (primary_key, *unique_keys) for name in key if name not in fields):
        raise UsageError(f'the key "{name}" is not one of the fields')
    return Schema(tuple(fields.values()), primary_key, tuple(unique_keys), given.fields_match)


def _field(given: _Field, missing: list[str | _Missing], is_key: bool) -> Field:
    rules = given.constraints
    name = "string" if given.type == "any" else given.type
    if name not in get_args(Type):
        raise UsageError(f"the type {name} is not supported; use one of {', '.join(get_args(Type))}")
    type: Type = msgspec.convert(name, Type)
    if not given.bare_number:
        raise UsageError("bareNumber: false is not supported")
    if type != "string" and (rules.min_length, rules.max_length) != (None, None):
        raise UsageError("minLength and maxLength are for strings")
    if not given.decimal_char or given.decimal_char == given.group_char:
        raise UsageError("decimalChar must be set, and differ from groupChar")
    if rules.pattern is not None:
        try:
            patterns.require_valid(rules.pattern)
        except SchemaError as error:
            raise UsageError(
                f"the pattern is not supported: {str(error).strip().splitlines()[-1].strip()}"
            ) from None
    missing = missing if given.missing_values is None else given.missing_values
    field = Field(
        given.name,
        type,
        _format(type, given.format),
        frozenset(value if isinstance(value, str) else value.value for value in missing) - {""},
        given.true_values,
        given.false_values,
        given.decimal_char,
        given.group_char,
        required=rules.required or is_key,
        pattern=rules.pattern,
        min_length=rules.min_length,
        max_length=rules.max_length,
        scale=given.scale,
    )
    bounds = {
        bound: _constant(field, value)
        for bound in ("minimum", "maximum", "exclusive_minimum", "exclusive_maximum")
        if (value := getattr(rules, bound)) is not None
    }
    if bounds and type in ("string", "boolean"):
        raise UsageError(f"a {type} cannot have a minimum or a maximum; give the field a type")
    enum = None if rules.enum is None else frozenset(identity(type, _constant(field, v)) for v in rules.enum)
    return msgspec.structs.replace(field, enum=enum, **bounds)


def _format(type: Type, format: str) -> str | None:
    if format == "default":
        return None
    if type == "string" and format in STRING_FORMATS:
        return format
    if type in ("date", "time", "datetime") and "%" in format and "%Z" not in format:
        format = format.removeprefix("fmt:")
        if ("%I" in format) != ("%p" in format):
            raise UsageError(f"the format {format} needs %I and %p together, or it would lose AM and PM")
        if type == "time" and re.search("%[YymdbBjz]", format):
            raise UsageError(f"the format {format} has parts that a time cannot keep")
        if type != "time" and not re.search("%[YyG]", format):
            raise UsageError(f"the format {format} has no year")
        try:
            datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(format), format)
        except (ValueError, re.error) as error:
            raise UsageError(f"the format {format} cannot be read: {error}") from None
        return format
    raise UsageError(f"the format {format} is not supported for a {type}")


def _constant(field: Field, value: object) -> str:
    """A value that the schema itself gives, in the field's spelling or in JSON's."""
    try:
        if isinstance(value, str):
            return canonical(field, value)
        if isinstance(value, int | Decimal):
            return canonical(Field("", "number" if field.type in NUMERIC else field.type), str(value))
    except InvalidError as error:
        raise UsageError(f"{value} {error}") from None
    raise UsageError(f"{value} is not a {field.type}")
