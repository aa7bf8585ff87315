"""Expands a manifest's matrices of defines and devices into single compiles."""

import os
import re
from binascii import crc32
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import product
from math import prod
from typing import Any, NamedTuple

from coopdsl.api.options import create_options, resolve_profile
from coopdsl.compiler.c_header import make_symbol_name
from coopdsl.compiler.outputs import SUFFIX_BY_FORMAT, get_stem, infer_output_format
from coopdsl.diagnostics import CompileError
from coopdsl.project.manifest import COMPILE_KEYS, Manifest, Settings, encode_path
from coopdsl.project.tuning_checks import find_conflict, is_tuned_for
from coopdsl.target.options import OptionError, Options, format_macro_value
from coopdsl.target.profile import Profile, find_profile
from coopdsl.tuning.tuning_file import TuningResult, read_tuning

MAX_VARIANTS = 100_000  # of one kernel
_NO_DEVICE = "none"

type Combination = dict[str, Any]  # a value for each list-valued define, and for `entry` and `device`


class Variant(NamedTuple):
    """One compile, as plain data that can be pickled. `outputs` maps paths to formats.

    `tunings` are the tuning results that were applied, by path. `symbol_name` replaces a header's default name.
    """

    source: str
    compile_options: dict[str, Any]
    outputs: dict[str, str]
    tunings: Mapping[str, TuningResult] = frozendict()
    symbol_name: str | None = None

    @property
    def name(self) -> str:
        return next(iter(self.outputs))

    def build_options(self) -> Options:
        return create_options(**self.compile_options)


def expand_manifest(manifest: Manifest) -> list[Variant]:
    """Raises CompileError before anything is compiled if any of them cannot be built as described."""
    expanders = [VariantExpander(manifest, kernel, manifest.find_sources(kernel)) for kernel in manifest.kernels]
    for expander in expanders:
        expander.check_tuning_sources()
    variants = [
        (expander, variant)
        for expander in expanders
        for source in expander.sources
        for variant in expander.iter_variants(source)
    ]
    if not variants:
        raise manifest.make_error("", "there is nothing to build", 'add `[[kernel]]` and `source = "FILE.slang"`')
    inputs = [manifest.source.name, *(path for expander in expanders for path in expander.inputs)]
    conflicts = {os.path.realpath(path): "overwrite an input" for path in inputs}
    for expander, variant in variants:
        for path in variant.outputs:
            if (real_path := os.path.realpath(path)) in conflicts:
                help_text = (
                    "give each kernel its own `name`, and include each varying field in `output`, such as `{device}`"
                )
                raise expander.make_error("output", f"`{path}` would {conflicts[real_path]}", help_text)
            conflicts[real_path] = "be written by two variants"
    return _disambiguate_symbols([variant for _, variant in variants])


def _disambiguate_symbols(variants: list[Variant]) -> list[Variant]:
    """Add a checksum to the symbols of headers in one directory that would share macros, as `a-b.h` and `A_b.h` do."""
    keys = {
        index: (os.path.dirname(path), make_symbol_name(get_stem(path)).upper())
        for index, variant in enumerate(variants)
        for path, output_format in variant.outputs.items()
        if output_format == "header"
    }
    counts = Counter(keys.values())
    for index, key in keys.items():
        if counts[key] > 1:
            stem = get_stem(variants[index].name)
            variants[index] = variants[index]._replace(symbol_name=f"{stem}_{crc32(os.fsencode(stem)):08x}")
    return variants


class VariantExpander:
    """Expands one kernel. `inputs` collects the paths of its sources, profiles and tuning results."""

    def __init__(self, manifest: Manifest, kernel: Settings, sources: list[str]) -> None:
        self._manifest = manifest
        self._kernel = kernel
        self.sources = sources
        self.inputs = set(self.sources)
        self._profiles: dict[str, Profile] = {}
        self._saved_tunings = {path: read_tuning(manifest.resolve_path(path)) for path in kernel.get("tuning", ())}
        self.inputs.update(map(manifest.resolve_path, self._saved_tunings))
        self._tuned_sources = {path: self._find_tuned_sources(path) for path in self._saved_tunings}

    def make_error(self, word: str, message: str, help: str = "") -> CompileError:
        return self._manifest.make_error(word, message, help, self._kernel["start"])

    def iter_variants(self, source: str) -> Iterator[Variant]:
        kernel, tunings = self._kernel, self._select_tunings(source)
        axes = {
            name: _deduplicate_values(values) for name, values in kernel["defines"].items() if isinstance(values, list)
        }
        axes["entry"] = _deduplicate_values(kernel.get("entry", ())) or [None]
        axes["device"] = _deduplicate_values(kernel.get("devices") or map(self._register_tuned_device, tunings)) or [
            _NO_DEVICE
        ]
        unused = dict.fromkeys(tunings)
        for combination in self._iter_combinations(axes):
            defines = kernel["defines"] | combination
            entry, device = defines.pop("entry"), defines.pop("device")
            keywords: dict[str, Any] = {key: kernel[key] for key in COMPILE_KEYS if key in kernel} | {
                "entry": entry,
                "defines": defines,
                "device": None if device == _NO_DEVICE else self._get_profile(device).data,
                "include_dirs": list(map(self._manifest.resolve_path, kernel["include_dirs"])),
            }
            applied: dict[str, TuningResult] = {}
            for path, tuning in tunings.items():
                if self._is_tuning_applicable(tuning, combination):
                    if conflict := find_conflict(tuning, keywords):
                        name, tuned_value, value = conflict
                        message = f"`{path}` sets `{name}` to {tuned_value}, and the kernel already sets it to {value}"
                        help_text = f"remove `{name}` from this file or from a tuning result, or tune with {value}"
                        raise self.make_error(name, message, help_text)
                    defines.update(tuning.defines)
                    keywords["choices"] = keywords["choices"] | dict(tuning.choices)
                    keywords["subgroup_size"] = tuning.subgroup_size or keywords.get("subgroup_size")
                    applied[self._manifest.resolve_path(path)] = tuning
                    unused.pop(path, None)
            variant = Variant(source, keywords, self._build_output_paths(source, combination, defines), applied)
            with self._locate_option_errors():
                variant.build_options()
            yield variant
        for path in unused:
            message = f"`{path}` is for the device `{_get_device_name(tunings[path])}`, and matches no variant"
            raise self.make_error(
                path, message, "list its device, entry point and values of the defines, or tune again"
            )

    def _iter_combinations(self, axes: Mapping[str, list[Any]]) -> Iterator[Combination]:
        excluded: list[Combination] = self._kernel["exclude"]
        if prod(map(len, axes.values())) > MAX_VARIANTS:
            raise self.make_error("defines", f"a kernel may have at most {MAX_VARIANTS:,} variants")
        for name, value in (pair for rule in excluded for pair in rule.items()):
            if format_macro_value(value) not in map(format_macro_value, axes.get(name, ())):
                raise self.make_error("exclude", f"`exclude` names {name} = {value!r}, which is in no list of values")
        for values in product(*axes.values()):
            combination = dict(zip(axes, values, strict=True))
            if not any(_matches_combination(rule, combination) for rule in excluded):
                yield combination

    def check_tuning_sources(self) -> None:
        """Raise CompileError for a stale result. The language server skips this, since its sources are being edited."""
        for path, tuning in self._saved_tunings.items():
            if not self._tuned_sources[path]:
                message = f"`{path}` was tuned for another `{tuning.source}`, or the source has changed since"
                raise self.make_error(path, message, "run `coopc tune` again")

    def _find_tuned_sources(self, path: str) -> list[str]:
        tuning = self._saved_tunings[path]
        sources = [source for source in self.sources if _has_same_name(tuning, source)]
        if not sources:
            raise self.make_error(path, f"`{path}` was tuned for `{tuning.source}`, not for this kernel")
        directories = self._manifest.directory, os.path.dirname(self._manifest.resolve_path(path))
        return [source for source in sources if is_tuned_for(tuning, source, directories)]

    def _select_tunings(self, source: str) -> dict[str, TuningResult]:
        return {
            path: tuning
            for path, tuning in self._saved_tunings.items()
            if _has_same_name(tuning, source) and source in (self._tuned_sources[path] or self.sources)
        }

    def _register_tuned_device(self, tuning_path: str) -> str:
        """Return the tuned device's name, and register its saved profile so that the device need not be present."""
        tuning = self._saved_tunings[tuning_path]
        if tuning.profile:
            try:
                self._profiles[_get_device_name(tuning)] = find_profile(tuning.profile)
            except CompileError as error:
                message = f"in the `profile` of `{tuning_path}`: {error.diagnostics[0].message}"
                raise self.make_error(tuning_path, message) from None
        return _get_device_name(tuning)

    def _is_tuning_applicable(self, tuning: TuningResult, combination: Combination) -> bool:
        """A device matches by the base name of its profile's path, or by the profile's `name`."""
        if tuning.entry and combination["entry"] not in (None, tuning.entry):
            return False
        device = combination["device"]
        names = [device] + ([] if device == _NO_DEVICE else [self._get_profile(device).name])
        return os.path.basename(_get_device_name(tuning)) in map(os.path.basename, names) and _matches_combination(
            tuning.defines, combination
        )

    def _get_profile(self, device: str) -> Profile:
        if device not in self._profiles:
            is_file = device.lower().endswith(".json")
            self.inputs.update([self._manifest.resolve_path(device)] * is_file)
            with self._locate_option_errors():
                name_or_path = self._manifest.resolve_path(device) if is_file else device
                self._profiles[device] = resolve_profile(name_or_path, self._kernel.get("target_env"))
        return self._profiles[device]

    @contextmanager
    def _locate_option_errors(self) -> Iterator[None]:
        try:
            yield
        except OptionError as error:
            raise self.make_error(error.invalid_value, error.diagnostics[0].message) from None

    def _build_output_paths(
        self, source: str, combination: Combination, defines: Mapping[str, object]
    ) -> dict[str, str]:
        kernel, device = self._kernel, combination["device"]
        fields = {name: _sanitise_file_name(value) for name, value in defines.items()}
        fields["device"] = _sanitise_file_name(get_stem(device) if device.lower().endswith(".json") else device)
        fields["entry"] = _sanitise_file_name(combination["entry"] or "main")
        fields["name"] = kernel.get("name", get_stem(source))

        def expand_field(field: re.Match[str]) -> str:
            if field[1] not in fields:
                help_text = f"the fields are {', '.join(f'{{{name}}}' for name in fields)}"
                raise self.make_error(field[0], f"`output` has an unknown field `{field[0]}`", help_text)
            return fields[field[1]]

        suffix = f"-{fields['entry']}" * (len(kernel.get("entry", ())) > 1)
        suffix += "".join(f"-{name}_{fields[name]}" for name in combination if name in defines)
        path = fields["name"] + suffix + f"-{fields['device']}" * (device != _NO_DEVICE)
        inferred_format = None
        if "output" in kernel:
            path = re.sub(r"\{(.*?)\}", expand_field, kernel["output"])
            inferred_format = infer_output_format(kernel["output"])
        stem = os.path.splitext(path)[0] if inferred_format else path
        start = os.path.normpath(os.path.join(self._manifest.output_dir, stem))
        return {
            start + SUFFIX_BY_FORMAT[output_format]: output_format
            for output_format in kernel.get("emit") or [inferred_format or "spirv"]
        }


def _get_device_name(tuning: TuningResult) -> str:
    return str(tuning.profile.get("name")) if tuning.profile else tuning.device or _NO_DEVICE


def _has_same_name(tuning: TuningResult, source: str) -> bool:
    return re.split(r"[/\\]", encode_path(tuning.source))[-1] == os.path.basename(source)


def _deduplicate_values(values: Iterable[object]) -> list[Any]:
    return list({format_macro_value(value): value for value in values}.values())


def _matches_combination(values: Mapping[str, object], combination: Combination) -> bool:
    return all(
        format_macro_value(value) == format_macro_value(combination[name])
        for name, value in values.items()
        if name in combination
    )


def _sanitise_file_name(value: object) -> str:
    # A value that comes from a path may contain surrogates.
    text = format_macro_value(value).encode(errors="surrogateescape").decode(errors="replace")
    return encode_path(re.sub(r"[^\w.+-]|^\.", "_", text))
