"""Device profiles: the limits, features and matrix types of a device. docs/guide/devices.md has the format."""

import json
import os
from collections.abc import Iterator, Mapping
lazy from typing import Any

from coopdsl.diagnostics import CompileAbort, CompileError, Diagnostic, create_file_span, find_closest_name
from coopdsl.diagnostics.source_files import read_source
from coopdsl.ir import types
from coopdsl.ir.enums import MatrixUse, MemoryScope
from coopdsl.ir.types import CoopMat, Scalar
from coopdsl.support import records
from coopdsl.support.named_tuple import NamedTuple
from coopdsl.support.records import Field, ValueType
from coopdsl.target.environment import MATRIX_EXTENSIONS, Target
from coopdsl.target.options import OptionError

FORMAT_VERSION = 1
QUIRKS = (
    "barriers_hold_all_subgroups",
    "reduces_only_fragments",
    "slow_large_matrices",
    "slow_strided_fragments",
    "slow_unrolling",
    "subgroups_run_in_step",
    "wrong_packed_strides",
    "wrong_subgroup_invocation_id",
)
_PROFILE_DIRECTORY = os.path.join(os.path.dirname(__file__), "profiles")
_SCALARS_BY_NAME = {scalar.name: scalar for scalar in types.SCALARS if scalar is not types.BOOL}
_SCOPES_BY_NAME = {"Subgroup": MemoryScope.SUBGROUP, "Workgroup": MemoryScope.WORKGROUP}
_COUNT = ValueType("a non-negative integer", lambda value: type(value) is int and value >= 0)
_SIZE = ValueType("an integer from 1 to 1024", lambda value: type(value) is int and 0 < value <= 1024)
_SIZES = ValueType("a non-empty list of integers", lambda value: type(value) is list and len(value) > 0, _SIZE)
_SHAPE = ValueType("a list [M, N, K]", lambda value: type(value) is list and len(value) == 3, _SIZE)
_PROFILE_SCHEMA = frozendict(
    version=Field(_COUNT),
    name=Field(records.STRING),
    api=Field(records.make_choice_type(("vulkan", "opencl")), "vulkan"),
    source=Field(records.STRING, ""),
    confirmed=Field(records.BOOLEAN, False),
    subgroup_sizes=Field(_SIZES),
    pins_subgroup_size=Field(records.BOOLEAN, True),
    float_control_widths=Field(records.LIST.require_items(records.make_choice_type((16, 32, 64))), [16, 32, 64]),
    max_invocations=Field(_COUNT, 1024),
    shared_bytes=Field(_COUNT, 32768),
    extensions=Field(records.LIST, []),
    features=Field(records.LIST, []),
    fragments=Field(records.LIST, []),
    flexible=Field(records.LIST, []),
    max_dimension=Field(_COUNT, 256),
    reserved_shared_bytes=Field(_COUNT, 0),
    quirks=Field(records.LIST.require_items(records.make_choice_type(QUIRKS)), []),
)
_COMPONENT_KEYS = ("a", "b", "c", "result")
_FRAGMENT_SCHEMA = frozendict(
    shape=Field(_SHAPE),
    **dict.fromkeys(_COMPONENT_KEYS, Field(records.make_choice_type(_SCALARS_BY_NAME))),
    saturating=Field(records.BOOLEAN, False),
    scope=Field(records.make_choice_type(_SCOPES_BY_NAME), "Subgroup"),
    invocations=Field(_COUNT, 0),
)


class Fragment(NamedTuple):
    """A native multiply-add. A `flexible` one supports every multiple of its shape."""

    m: int
    n: int
    k: int
    a: Scalar
    b: Scalar
    c: Scalar
    result: Scalar
    saturating: bool
    scope: MemoryScope
    invocations: int  # the workgroup's size, at workgroup scope
    flexible: bool

    def get_matrix_types(self) -> list[CoopMat]:
        """Return the types of A, B, C and the result."""
        return [
            types.make_coopmat_type(self.a, self.scope, self.m, self.k, MatrixUse.A),
            types.make_coopmat_type(self.b, self.scope, self.k, self.n, MatrixUse.B),
            *(
                types.make_coopmat_type(element, self.scope, self.m, self.n, MatrixUse.ACCUMULATOR)
                for element in (self.c, self.result)
            ),
        ]


class Profile:
    """`extensions` are SPIR-V's names and `features` Vulkan's. The first of `subgroup_sizes` is preferred."""

    def __init__(self, data: Mapping[str, Any]) -> None:
        """Raises RecordError if `data` is not a profile."""
        records.check_version(data, FORMAT_VERSION)
        if isinstance(data, Mapping) and "base" in data:
            schema = {"base": Field(records.make_choice_type(list_profile_names()))}
            records.validate_record(data, schema, "a profile", allows_unknown_keys=True)
            data = {**find_profile(data["base"]).data, **data}
            del data["base"]
        data = records.validate_record(data, _PROFILE_SCHEMA, "a profile")
        self.data: dict[str, Any] = data
        self.name: str = data["name"]
        self.api: str = data["api"]
        self.subgroup_sizes: list[int] = data["subgroup_sizes"]
        self.pins_subgroup_size: bool = data["pins_subgroup_size"]
        self.float_control_widths: list[int] = data["float_control_widths"]
        self.max_invocations: int = data["max_invocations"]
        self.shared_bytes: int = data["shared_bytes"]
        self.reserved_shared_bytes: int = data["reserved_shared_bytes"]
        self.max_dimension: int = data["max_dimension"]
        self.extensions, self.features, self.quirks = (
            frozenset(map(str, data[key])) for key in ("extensions", "features", "quirks")
        )
        self.fragments = [
            _parse_fragment(entry, key == "flexible") for key in ("fragments", "flexible") for entry in data[key]
        ]

    def restrict_target(self, target: Target) -> Target:
        """Return `target` without the matrix extensions that the device lacks."""
        environment = "opencl" if self.api == "opencl" else target.environment
        return Target(
            environment,
            frozenset(name for name in target.extensions if name in self.extensions or name not in MATRIX_EXTENSIONS),
        )

    def iter_usable_fragments(self, invocations: int) -> Iterator[Fragment]:
        """Yield the fragments that are valid in a workgroup of `invocations` invocations."""
        return (f for f in self.fragments if f.scope is MemoryScope.SUBGROUP or f.invocations in (0, invocations))

    def _matches_fragment_type(self, type: CoopMat, entry: CoopMat, flexible: bool) -> bool:
        if (type.element, type.scope, type.use) != (entry.element, entry.scope, entry.use):
            return False
        if not flexible:
            return (type.rows, type.columns) == (entry.rows, entry.columns)
        return (
            type.rows % entry.rows == type.columns % entry.columns == 0
            and max(type.rows, type.columns) <= self.max_dimension
        )

    def has_type(self, type: CoopMat, invocations: int) -> bool:
        return any(
            self._matches_fragment_type(type, entry, f.flexible)
            for f in self.iter_usable_fragments(invocations)
            for entry in f.get_matrix_types()
        )

    def has_multiply_add(self, matrices: list[CoopMat], saturating: bool, invocations: int) -> bool:
        """`matrices` are A, B, C and the result."""
        return any(
            f.saturating == saturating
            and all(
                self._matches_fragment_type(*pair, f.flexible)
                for pair in zip(matrices, f.get_matrix_types(), strict=True)
            )
            for f in self.iter_usable_fragments(invocations)
        )


def _parse_fragment(record: object, flexible: bool) -> Fragment:
    entry = records.validate_record(record, _FRAGMENT_SCHEMA, "a fragment")
    m, n, k = entry["shape"]
    a, b, c, result = (_SCALARS_BY_NAME[entry[key]] for key in _COMPONENT_KEYS)
    scope = _SCOPES_BY_NAME[entry["scope"]]
    return Fragment(m, n, k, a, b, c, result, entry["saturating"], scope, entry["invocations"], flexible)


def list_profile_names() -> list[str]:
    return sorted(name.removesuffix(".json") for name in os.listdir(_PROFILE_DIRECTORY))


def find_profile(device: object) -> Profile:
    """`device` is a built-in name, a path, a mapping or a Profile. Use `api.options.resolve_profile` for `auto`."""
    if isinstance(device, Profile):
        return device
    path = "<profile>"
    try:
        if isinstance(device, str | os.PathLike):
            path = os.fspath(device)
            if path in list_profile_names():
                path = os.path.join(_PROFILE_DIRECTORY, f"{path}.json")
            elif not path.lower().endswith(".json"):
                raise OptionError(
                    f"unknown device `{path}`; there are {', '.join(list_profile_names())}, auto and FILE.json",
                    path,
                    list_profile_names(),
                )
            device = json.loads(read_source(path).text)
        return Profile(device)  # type: ignore[arg-type]  # `Profile` validates it
    except CompileAbort as abort:
        raise CompileError(filter(None, [abort.diagnostic])) from None
    except OptionError:
        raise
    except (ValueError, RecursionError) as error:
        message = f"this is not a device profile: {error}"
        if isinstance(error, records.UnknownKeyError) and (name := find_closest_name(error.key, error.known_keys)):
            message += f"; did you mean `{name}`?"
        raise CompileError([Diagnostic("bad-profile", message, create_file_span(path))]) from None
