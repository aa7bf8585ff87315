"""Renders a compile's output formats, and writes the output files of every command."""

import os
import re
from collections.abc import Iterable, Mapping
lazy import glob
lazy import json

from coopdsl.diagnostics import CompileError, Diagnostic, create_file_span
from coopdsl.support.atomic_write import STANDARD_OUTPUT, write_files_atomically
lazy from coopdsl.compiler.c_header import generate_c_header
lazy from coopdsl.compiler.compiled_module import CompiledModule

SUFFIX_BY_FORMAT = {"spirv": ".spv", "asm": ".spvasm", "ir": ".ir", "header": ".h", "reflection": ".json"}
SOURCE_SUFFIXES = (".slang", ".coop")
# Ninja 1.11 ends a path at the first group; Make gives the rest a meaning, and Ninja does not remove their escapes.
_UNESCAPABLE_IN_DEPFILE = r"""[\x00-\x1f\x7f&'"`*?<>^|]|[;=%]|\A(?:\./)*~|[\\:) ]\Z|\\(?=[#:$])"""


def get_stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def infer_output_format(path: str) -> str | None:
    """Return the format for the suffix of `path`. slangc's `.spv-asm` is accepted too."""
    suffix = os.path.splitext(path)[1].replace(".spv-asm", ".spvasm")
    return next(
        (output_format for output_format in SUFFIX_BY_FORMAT if SUFFIX_BY_FORMAT[output_format] == suffix), None
    )


def render_output(kernel: CompiledModule, output_format: str, path: str, symbol_name: str | None = None) -> bytes:
    """A header takes its names from `symbol_name` or `path`, so that several variants can be included together."""
    if output_format == "spirv":
        return kernel.spirv
    if output_format == "header":
        name = symbol_name or get_stem(kernel.source.name if path == STANDARD_OUTPUT else path)
        text = generate_c_header(name, kernel.spirv, kernel.reflection)
    elif output_format == "reflection":
        text = json.dumps(kernel.reflection, indent=2) + "\n"
    else:
        text = kernel.asm if output_format == "asm" else kernel.ir
    return text.encode(errors="replace")


def render_depfile(target: str, inputs: Iterable[str]) -> bytes:
    """One rule, as Make, Ninja and CMake read it, and an empty rule for each input, in case it is deleted."""
    paths = list(map(_escape_for_make, inputs))
    rule = _escape_for_make(target) + ":" + " \\\n".join(f" {path}" for path in paths) + "\n"
    return os.fsencode(rule + "".join(f"\n{path}:\n" for path in paths))


def _escape_for_make(path: str) -> str:
    invalid_match = re.search(_UNESCAPABLE_IN_DEPFILE, path)
    if not invalid_match and "[" in path and set(glob.glob(path)) - {path}:  # Make would use the matching files instead
        invalid_match = re.search(r"\[", path)
    if invalid_match:
        message = f"a depfile cannot contain the {invalid_match[0]!r} in this path: Make or Ninja would misread it"
        help_text = "rename the file, or pass a relative path if the character is in a directory's name"
        raise CompileError([Diagnostic("bad-option", message, create_file_span(path), help=help_text)])
    return re.sub(r"(\\*)([ #:])", r"\1\1\\\2", path).replace("$", "$$")


def check_outputs(paths: Iterable[str], inputs: Iterable[str] = ()) -> None:
    """Raise CompileError if one of `paths` is an input or cannot be written. Call it before a long operation."""
    input_paths = set(map(os.path.realpath, inputs))
    for path in paths:
        if path == STANDARD_OUTPUT:
            continue
        if os.path.realpath(path) in input_paths:
            raise _make_file_error("bad-option", "an output would overwrite this input", path)
        if path.lower().endswith(SOURCE_SUFFIXES):  # as after `coopc -o *.slang`
            raise _make_file_error(
                "bad-option", "this path has a source file's suffix, so coopc will not overwrite or create it", path
            )
        if os.path.isdir(path):
            raise _make_file_error("cannot-open", "cannot write the file: it is a directory", path)
        if not os.path.isdir(directory := os.path.dirname(path) or os.curdir):
            raise _make_file_error("cannot-open", f"cannot write the file: there is no directory `{directory}`", path)


def write_outputs(files: Mapping[str, bytes], inputs: Iterable[str] = ()) -> None:
    """Write all of `files`, or write none and raise CompileError."""
    check_outputs(files, inputs)
    try:
        write_files_atomically(files)
    except BrokenPipeError:
        raise
    except OSError as error:
        name = "<stdout>" if error.filename == STANDARD_OUTPUT else error.filename
        raise _make_file_error("cannot-open", f"cannot write the file: {error.strerror}", name) from None


def _make_file_error(rule: str, message: str, path: str) -> CompileError:
    return CompileError([Diagnostic(rule, message, create_file_span(path))])
