"""Regular expressions over whole columns.

They run in pydantic-core, for its Rust engine: it takes linear time whatever the pattern and the
value, and it loops over a list without Python.
"""

from functools import lru_cache

from pydantic_core import SchemaValidator, ValidationError, core_schema


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> SchemaValidator:
    whole = core_schema.str_schema(pattern=rf"\A(?:{pattern})?\z", regex_engine="rust-regex")
    return SchemaValidator(core_schema.list_schema(whole), core_schema.CoreConfig(cache_strings=False))


def require_valid(pattern: str) -> None:
    """Raises pydantic_core.SchemaError."""
    SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))
    _compiled(pattern)


def mismatches(pattern: str, values: list[str]) -> set[str]:
    """The values, other than the empty one, that the pattern does not fit whole."""
    try:
        _compiled(pattern).validate_python(values)
    except ValidationError as error:
        return {found["input"] for found in error.errors(include_url=False, include_context=False)}
    return set()
