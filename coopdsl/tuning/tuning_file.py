"""The result file that `coopc tune` writes and `coopc build` reads. docs/guide/builds.md has the format."""

import json
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any, NamedTuple

from coopdsl.diagnostics import CompileAbort, CompileError, Diagnostic, create_file_span
from coopdsl.diagnostics.source import Source
from coopdsl.diagnostics.source_files import read_source
from coopdsl.frontend.syntax.lexer import tokenise_source
from coopdsl.support import records
from coopdsl.support.records import Field

FORMAT_VERSION = 2
_SCHEMA = frozendict(
    version=Field(records.INTEGER),
    source=Field(records.STRING),
    device=Field(records.STRING.allow_null()),
    defines=Field(records.JSON_OBJECT.require_items(records.SCALAR)),
    choices=Field(records.JSON_OBJECT.require_items(records.INTEGER)),
    seconds=Field(records.NUMBER),
    subgroup_size=Field(records.INTEGER.allow_null(), None),
    profile=Field(records.JSON_OBJECT.allow_null(), None),
    source_digest=Field(records.STRING.allow_null(), None),
    entry=Field(records.STRING.allow_null(), None),
)


class TuningResult(NamedTuple):
    """The fastest variant of `source`. `device` is a profile's name or path, as `--device` takes it.

    If `device` is `auto`, `profile` is the queried profile, so a machine without the device builds the same module.
    `defines` are the searched macros. Version 1 has no `source_digest` or `entry`, and also lists the other macros.
    """

    source: str
    device: str | None
    defines: Mapping[str, object]
    choices: Mapping[str, int]
    seconds: float
    subgroup_size: int | None = None
    profile: Mapping[str, Any] | None = None
    source_digest: str | None = None
    entry: str | None = None

    def encode_json(self) -> bytes:
        version = FORMAT_VERSION if self.source_digest else 1
        return json.dumps({"version": version, **self._asdict()}, indent=2).encode() + b"\n"


def compute_source_digest(source: Source) -> str:
    """Hash the tokens of `source`, so that comments, whitespace and line endings do not change the result."""
    return blake2b(json.dumps([token.text for token in tokenise_source(source)]).encode(), digest_size=16).hexdigest()


def read_tuning(path: str) -> TuningResult:
    """Raises CompileError for a file that cannot be used."""
    try:
        data = json.loads(read_source(path).text)
        records.check_version(data, FORMAT_VERSION)
        values = records.validate_record(data, _SCHEMA, "the file", allows_unknown_keys=True)
        if values.pop("version") == FORMAT_VERSION and not values["source_digest"]:
            raise records.RecordError("the file needs `source_digest`, as a string")
    except CompileAbort as abort:
        raise CompileError(filter(None, [abort.diagnostic])) from None
    except (ValueError, RecursionError) as error:
        message = f"cannot use this tuning result: {error}"
        raise CompileError([Diagnostic("bad-project", message, create_file_span(path))]) from None
    return TuningResult(**values)
