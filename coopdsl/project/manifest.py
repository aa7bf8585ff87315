"""Reads and checks a coopc.toml. docs/guide/builds.md has the format."""

import glob
import json
import os
import re
import tomllib
from collections.abc import Collection
from typing import Any

from coopdsl.compiler.outputs import SUFFIX_BY_FORMAT
from coopdsl.diagnostics import (
    CompileAbort,
    CompileError,
    Diagnostic,
    create_file_span,
    find_closest_name,
    format_suggestion,
)
from coopdsl.diagnostics.source_files import read_source
from coopdsl.support import records
from coopdsl.support.records import OMITTED, Field, RecordError, ValueType

MANIFEST_FILE_NAME = "coopc.toml"
FORMAT_VERSION = 1

_STRINGS = ValueType(
    "a string or a list of strings", lambda value: all(map(records.STRING.accepts, _wrap_in_list(value)))
)
_TABLES = ValueType(
    "a list of tables", lambda value: type(value) is list and all(map(records.TOML_TABLE.accepts, value))
)
_DEFINE_VALUES = ValueType(
    "a string, a number, a boolean or a non-empty list of them",
    lambda value: value != [] and all(map(records.SCALAR.accepts, _wrap_in_list(value))),
)


def _declare_optional_keys(names: str, value_type: ValueType) -> dict[str, Field]:
    return dict.fromkeys(names.split(), Field(value_type, OMITTED))


# The keys that are passed to `Options` unchanged.
COMPILE_KEYS = frozendict(
    **_declare_optional_keys("target_env", records.STRING),
    **_declare_optional_keys("spirv_ext allow", _STRINGS),
    **_declare_optional_keys("subgroup_size optimize", records.INTEGER),
    **_declare_optional_keys("scalar_layout debug warnings_as_errors validate fast_math no_alias", records.BOOLEAN),
    choices=Field(records.TOML_TABLE.require_items(records.INTEGER), {}),
)
_SHARED_SCHEMA = frozendict(
    **COMPILE_KEYS,
    **_declare_optional_keys("devices entry emit", _STRINGS),
    **_declare_optional_keys("output", records.STRING),
    defines=Field(records.TOML_TABLE.require_items(_DEFINE_VALUES), {}, "as in `defines = { TILE = [8, 16] }`"),
    include_dirs=Field(_STRINGS, []),
)
_KERNEL_SCHEMA = frozendict(
    **_SHARED_SCHEMA,
    **_declare_optional_keys("source tuning", _STRINGS),
    **_declare_optional_keys("name", records.STRING),
    exclude=Field(_TABLES, [], 'as in `exclude = [{ TILE = 8, device = "generic" }]`'),
)
_TOP_LEVEL_SCHEMA = frozendict(
    **_SHARED_SCHEMA,
    version=Field(ValueType(str(FORMAT_VERSION), lambda value: type(value) is int and value > 0), FORMAT_VERSION),
    output_dir=Field(records.STRING, "build"),
    kernel=Field(_TABLES, [], "write each under the heading `[[kernel]]`"),
)
_PATH_KEYS = ("source", "name", "output", "output_dir", "include_dirs", "tuning", "devices")

_KERNEL_HEADER = re.compile(r"(?m)^[ \t]*\[\[\s*kernel\s*\]\]")

type Settings = dict[str, Any]


class Manifest:
    """`shared_settings` is the top-level table; each of `kernels` is merged over it. Raises CompileError.

    A kernel's `start` is the offset of its `[[kernel]]` header, from which `make_error` searches for a location.
    """

    def __init__(self, path: str) -> None:
        self.directory = os.path.dirname(path)
        try:
            self.source = read_source(path)
            data = tomllib.loads(self.source.text)
        except CompileAbort as abort:
            raise CompileError(filter(None, [abort.diagnostic])) from None
        except (ValueError, RecursionError) as parse_error:
            line = re.search(r"at line (\d+)", str(parse_error))
            pattern = rf"\A(?:.*\n){{{int(line[1]) - 1}}}(.*)" if line else r"(\S.*)\s*\Z"
            raise self._make_error_at_pattern(pattern, f"this is not valid TOML: {parse_error}") from None
        if "\ufffd" in json.dumps(data, ensure_ascii=False, default=str):  # comments may have invalid bytes
            raise self._make_error_at_pattern(
                "(?m)^[^#\n]*?(\ufffd)", "this byte is not valid UTF-8", "save the file as UTF-8"
            )
        try:
            records.check_version(data, FORMAT_VERSION)
        except RecordError as error:
            raise self.make_error(error.key, str(error)) from None
        self.shared_settings = self._validate_table(data, _TOP_LEVEL_SCHEMA, "the top-level table", 0)
        self.output_dir = self.resolve_path(self.shared_settings.pop("output_dir"))
        tables = self.shared_settings.pop("kernel")
        starts = (header.start() for header in _KERNEL_HEADER.finditer(self.source.text))
        self.kernels = [self._parse_kernel(table, next(starts, 0)) for table in tables]

    def resolve_path(self, path: str) -> str:
        return os.path.normpath(os.path.join(self.directory, path))

    def find_sources(self, kernel: Settings) -> list[str]:
        paths: list[str] = []
        for pattern in kernel["source"]:
            is_file = os.path.isfile(self.resolve_path(pattern))
            matches = [pattern] if is_file else glob.glob(pattern, root_dir=self.directory or None, recursive=True)
            files = list(filter(os.path.isfile, map(self.resolve_path, sorted(matches))))
            if not files:
                help_text = "paths are relative to this file's directory"
                help_text = (
                    f"for the files in a directory, write `{pattern.rstrip('/')}/*.slang`" if matches else help_text
                )
                help_text = "separate directories with `/`, on every system" if "\\" in pattern else help_text
                word = pattern if pattern in self.source.text else "source"
                raise self.make_error(word, f"no file matches `{pattern}`", help_text, kernel["start"])
            paths += files
        return list(dict.fromkeys(paths))

    def make_error(self, word: str, message: str, help: str = "", start: int = 0) -> CompileError:
        """Return an error at `word` in the kernel at `start`, else in the preceding text, else at the kernel's header.

        tomllib records no positions, so this searches the text.
        """
        text, pattern = self.source.text, re.compile(rf"(?m)^[^#\n]*?(?<![\w-])({re.escape(word)})(?![\w-])")
        next_header = _KERNEL_HEADER.search(text, start + 1) if start or _KERNEL_HEADER.match(text) else None
        match = pattern.search(text, start, next_header.start() if next_header else len(text))
        match = (match or pattern.search(text, 0, start)) if word else None
        header = _KERNEL_HEADER.match(text, start)
        return self._make_error_at_offsets(match.span(1) if match else header and header.span(), message, help)

    def _make_error_at_pattern(self, pattern: str, message: str, help: str = "") -> CompileError:
        match = re.search(pattern, self.source.text)
        return self._make_error_at_offsets(match and match.span(1), message, help)

    def _make_error_at_offsets(self, offsets: tuple[int, int] | None, message: str, help: str) -> CompileError:
        span = (self.source, *offsets) if offsets else create_file_span(self.source.name)
        return CompileError([Diagnostic("bad-project", message, span, help=help)])

    def _parse_kernel(self, table: Settings, start: int) -> Settings:
        settings = {"start": start} | self._validate_table(table, _KERNEL_SCHEMA, "a kernel", start)
        if not settings.get("source"):
            raise self.make_error("", "each kernel needs a `source`", start=start)
        merged = {key: self.shared_settings[key] | settings[key] for key in ("defines", "choices")}
        merged["include_dirs"] = settings["include_dirs"] + self.shared_settings["include_dirs"]
        return self.shared_settings | settings | merged

    def _validate_table(self, table: Settings, schema: records.Schema, table_name: str, start: int) -> Settings:
        try:
            settings = records.validate_record(table, schema, table_name)
            for key, value in settings.items():
                if schema[key].value_type is _STRINGS and key != "spirv_ext":  # `Options` splits that at commas
                    settings[key] = _wrap_in_list(value)
            _check_settings(settings)
        except records.UnknownKeyError as error:
            raise self.make_error(error.key, str(error), _get_unknown_key_help(error.key, schema), start) from None
        except RecordError as error:
            raise self.make_error(error.key, str(error), error.help_text, start) from None
        for key in settings.keys() & _PATH_KEYS:
            value = settings[key]
            settings[key] = list(map(encode_path, value)) if isinstance(value, list) else encode_path(value)
        return settings


def encode_path(text: str) -> str:
    """Return the path whose bytes are `text` in UTF-8, so that file names do not depend on the locale."""
    return os.fsdecode(text.encode(errors="surrogateescape"))


def _wrap_in_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _check_settings(settings: Settings) -> None:
    """Raise RecordError for a value that has the right type but is invalid."""
    for key, value in settings.items():
        if any(isinstance(item, str) and (not item or "\0" in item) for item in _wrap_in_list(value)):
            raise RecordError(f"`{key}` contains an empty string or a NUL character", key)
    for name in settings["defines"]:
        if name in ("device", "entry", "name"):
            raise RecordError(f"a define cannot be called `{name}`, which is a reserved field of `output`", name)
    for output_format in settings.get("emit", ()):
        if output_format not in SUFFIX_BY_FORMAT:
            help_text = f"the formats are {', '.join(SUFFIX_BY_FORMAT)}"
            raise RecordError(f"cannot emit `{output_format}`", output_format, help_text)


def _get_unknown_key_help(key: str, keys: Collection[str]) -> str:
    if key in _TOP_LEVEL_SCHEMA:
        return "it belongs at the top of the file, before the first `[[kernel]]`"
    if key in _KERNEL_SCHEMA:
        return "it belongs under a heading `[[kernel]]`"
    return format_suggestion(find_closest_name(key, keys)) or f"the keys here are {', '.join(sorted(keys))}"


def find_manifest(directory: str) -> str | None:
    """Return the path of the manifest in `directory` or its nearest ancestor."""
    while not os.path.isfile(path := os.path.normpath(os.path.join(directory, MANIFEST_FILE_NAME))):
        if os.path.abspath(directory) == os.path.abspath(directory := os.path.join(directory, os.pardir)):
            return None
    return path
