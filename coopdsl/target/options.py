"""The options of a compilation, validated once for every interface."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike, fspath

from coopdsl.diagnostics import CompileError, Diagnostic, find_closest_name
from coopdsl.diagnostics.codes import CODES
from coopdsl.ir import types
from coopdsl.target.choices import LOWERING_CHOICES, OPTIMISER_CHOICES
from coopdsl.target.environment import EXTENSIONS, SPIRV_VERSIONS, Target
lazy from coopdsl.target.profile import find_profile

_MACRO_LITERALS = {"None": "1", "True": "1", "False": "0", "inf": "1.#INF", "-inf": "-1.#INF", "nan": "(0.0 / 0.0)"}


class OptionError(CompileError, ValueError):
    """An option is invalid, whatever the program. `invalid_value` is the offending value, else its keyword."""

    def __init__(self, message: str, value: str = "", known: Iterable[str] = ()) -> None:
        self.invalid_value = value
        suggestion = find_closest_name(value, known)
        super().__init__(
            [Diagnostic("bad-option", message + (f"; did you mean `{suggestion}`?" if suggestion else ""))]
        )

    def __reduce__(self) -> tuple[type[OptionError], tuple[str, str]]:
        return OptionError, (self.diagnostics[0].message, self.invalid_value)


class Options:
    """The keyword arguments of `coopdsl.compile`; docs/reference/python-api.md describes each."""

    def __init__(
        self,
        entry: str | None = None,
        defines: Mapping[str, object] | None = None,
        device: object = None,
        *,
        filename: str | PathLike[str] = "<source>",
        include_dirs: Sequence[str | PathLike[str]] = (),
        includes: Mapping[str, str] | None = None,
        target_env: str = "vulkan1.3",
        spirv_ext: str | Iterable[str] = "all",
        scalar_layout: bool = False,
        subgroup_size: int | None = None,
        optimize: int = 2,
        fast_math: bool = False,
        no_alias: bool = False,
        debug: bool = False,
        allow: Iterable[str] = (),
        warnings_as_errors: bool = False,
        validate: bool = False,
        verify_each: bool = False,
        print_ir_after: Iterable[str] = (),
        choices: Mapping[str, int] | None = None,
    ) -> None:
        for keyword, mapping in (("defines", defines), ("includes", includes), ("choices", choices)):
            if mapping and not isinstance(mapping, Mapping):
                raise TypeError(f"`{keyword}` is a dict by name, not {type(mapping).__name__}")
        for path, text in (includes or {}).items():
            if not isinstance(text, str):
                raise TypeError(f"`includes` maps paths to strings, but `{path}` is {type(text).__name__}")
        if message := get_subgroup_size_error(subgroup_size):
            raise OptionError(message, "subgroup_size")
        if optimize not in (0, 1, 2, 3):
            raise OptionError(f"the optimisation level is from 0 to 3, not {optimize!r}", "optimize")
        self.entry = entry
        self.filename = filename
        self.defines = {
            _validate_macro_name(name): format_macro_value(value) for name, value in (defines or {}).items()
        }
        self.device = None if device is None else find_profile(device)
        self.choices = _validate_choices(choices or {})  # overrides of the compiler's heuristics
        self.include_dirs = [fspath(directory) for directory in _convert_to_list(include_dirs)]
        self.includes = includes
        self.target = Target(
            _validate_member(target_env, SPIRV_VERSIONS, "target environment"), _parse_extensions(spirv_ext)
        )
        if self.device:
            self.target = self.device.restrict_target(self.target)
        self.data_layout = types.SCALAR_LAYOUT if scalar_layout else None
        self.subgroup_size = subgroup_size and int(subgroup_size)
        self.optimize = min(optimize, 2)
        self.fast_math = fast_math  # the driver may assume that there is no NaN, infinity or negative zero
        self.no_alias = no_alias  # the host guarantees that no two bindings overlap
        self.debug = debug
        self.allow = set(map(_resolve_rule_name, _convert_to_list(allow)))
        self.warnings_as_errors = warnings_as_errors
        self.validate = validate
        self.verify_each = verify_each
        self.print_ir_after = _convert_to_list(print_ir_after)


def get_subgroup_size_error(size: object) -> str:
    is_valid = size in (None, *(1 << power for power in range(8)))
    return "" if is_valid else f"a subgroup's size is a power of two up to 128, not {size!r}"


def _validate_choices(choices: Mapping[str, int]) -> dict[str, int]:
    known = [*LOWERING_CHOICES, *OPTIMISER_CHOICES]
    return {_validate_member(name, known, "choice"): value for name, value in choices.items()}


def _convert_to_list[T](value: Iterable[T]) -> list[T]:
    """A single string is one item, not a sequence of characters."""
    return [value] if isinstance(value, str | PathLike) else list(value or ())  # type: ignore[list-item]


def _validate_member(value: str, known: Iterable[str], description: str) -> str:
    if value not in known:
        raise OptionError(f"unknown {description} `{value}`", str(value), known)
    return value


def _resolve_rule_name(value: str) -> str:
    """`value` is a rule's name or its code."""
    name = next((name for name, code in CODES.items() if code == value), value)
    return _validate_member(name, [*CODES, "undefined"], "rule")


def _validate_macro_name(name: object) -> str:
    if not (isinstance(name, str) and name.isidentifier() and name.isascii()):
        raise OptionError(f"`{name}` cannot be a macro's name", str(name))
    return name


def format_macro_value(value: object) -> str:
    """A Python or NumPy value, as a literal of the language."""
    return value if isinstance(value, str) else _MACRO_LITERALS.get(str(value), str(value))


def _parse_extensions(value: str | Iterable[str]) -> frozenset[str]:
    """A list starts from none, unless it starts with `all` or with a removal."""
    words = [word.strip() for word in value.split(",")] if isinstance(value, str) else list(value)
    allowed = set(EXTENSIONS) if words and words[0].startswith("-") else set()
    for word in filter(None, words):
        name = word.lstrip("+-")
        if name in ("all", "none"):
            allowed = set(EXTENSIONS) if name == "all" and word[0] != "-" else set()
        elif name not in EXTENSIONS:
            raise OptionError(f"unknown SPIR-V extension `{name}`", name, EXTENSIONS)
        else:
            (allowed.discard if word[0] == "-" else allowed.add)(name)
    return frozenset(allowed)
