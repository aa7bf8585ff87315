"""Validates parsed JSON objects and TOML tables: device profiles, `coopc.toml` and tuning results."""

from collections.abc import Callable, Collection, Mapping
from reprlib import Repr
lazy from typing import Any

type Schema = Mapping[str, Field]

REQUIRED = sentinel("REQUIRED")
OMITTED = sentinel("OMITTED")


class RecordError(ValueError):
    """`key` is the offending key, which a caller can locate in the file's text."""

    def __init__(self, message: str, key: str = "", help_text: str = "") -> None:
        super().__init__(message)
        self.key = key
        self.help_text = help_text


class UnknownKeyError(RecordError):
    """`known_keys` are the candidates for a spelling suggestion."""

    def __init__(self, key: str, record_name: str, known_keys: Collection[str]) -> None:
        super().__init__(f"unknown key `{key}` in {record_name}", key)
        self.known_keys = known_keys


class ValueType:
    """`description` completes "must be". `item_type` applies to each item of a list or each value of a table."""

    def __init__(self, description: str, accepts: Callable[[Any], bool], item_type: ValueType | None = None) -> None:
        self.description = description
        self.accepts = accepts
        self.item_type = item_type

    def require_items(self, item_type: ValueType) -> ValueType:
        return ValueType(self.description, self.accepts, item_type)

    def allow_null(self) -> ValueType:
        return ValueType(f"{self.description} or null", lambda value: value is None or self.accepts(value))


class Field:
    """An absent key takes `default`. With REQUIRED it is an error, and with OMITTED it stays absent."""

    def __init__(self, value_type: ValueType, default: object = REQUIRED, help_text: str = "") -> None:
        self.value_type = value_type
        self.default = default
        self.help_text = help_text


def make_exact_type(description: str, *types: type) -> ValueType:
    """Subclasses do not match, so a boolean is not an integer."""
    return ValueType(description, lambda value: type(value) in types)


def make_choice_type(choices: Collection[str] | Collection[int]) -> ValueType:
    return ValueType(f"one of {', '.join(map(str, choices))}", lambda value: value in tuple(choices))


BOOLEAN = make_exact_type("true or false", bool)
INTEGER = make_exact_type("an integer", int)
NUMBER = make_exact_type("a number", int, float)
STRING = make_exact_type("a string", str)
SCALAR = make_exact_type("a string, a number or a boolean", str, int, float, bool)
LIST = make_exact_type("a list", list)
JSON_OBJECT = make_exact_type("an object", dict)
TOML_TABLE = make_exact_type("a table", dict)


def check_version(record: object, max_version: int) -> None:
    """Call this before `validate_record`, since a newer format may have other keys."""
    if isinstance(record, Mapping) and type(version := record.get("version")) is int and version > max_version:
        message = f"version {version} of the format needs a newer coopc; this one reads up to version {max_version}"
        raise RecordError(message, "version")


def validate_record(
    record: object, schema: Schema, record_name: str, allows_unknown_keys: bool = False
) -> dict[str, Any]:
    """Return the values of `schema`'s keys in `record`, with defaults filled in, or raise RecordError."""
    if not isinstance(record, Mapping):
        raise RecordError(f"{record_name} must be a JSON object")
    for key, value in record.items():
        if field := schema.get(key):
            _check_value(value, field.value_type, key, key, field.help_text)
        elif not allows_unknown_keys:
            raise UnknownKeyError(str(key), record_name, schema)
    values = {key: record.get(key, field.default) for key, field in schema.items()}
    for key, value in values.items():
        if value is REQUIRED:
            raise RecordError(f"{record_name} needs `{key}`, as {schema[key].value_type.description}", key)
    return {key: value for key, value in values.items() if value is not OMITTED}


def _check_value(value: Any, value_type: ValueType, path: str, key: str, help_text: str = "") -> None:
    if not value_type.accepts(value):
        raise RecordError(f"`{path}` must be {value_type.description}; got {_format_value(value)}", key, help_text)
    if value_type.item_type and isinstance(value, dict):
        for name, item in value.items():
            _check_value(item, value_type.item_type, f"{path}.{name}", name)
    elif value_type.item_type:
        for index, item in enumerate(value):
            _check_value(item, value_type.item_type, f"{path}[{index}]", key)


def _format_value(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "null" if value is None else Repr(maxstring=80).repr(value)
