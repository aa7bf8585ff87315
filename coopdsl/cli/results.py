"""Saves and prints the output arrays of `coopc run`."""

import io
import os
import sys
import zipfile
import zlib
from collections.abc import Mapping
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coopdsl.compiler.outputs import check_outputs, write_outputs
from coopdsl.runtime.compare import ArrayDifference
from coopdsl.target.options import OptionError

_MAP_ROWS, _MAP_COLUMNS = 16, 32


def resolve_array_name(name: str, arrays: Mapping[str, object]) -> str:
    matches = (
        [name]
        if name in arrays
        else [qualified_name for qualified_name in arrays if qualified_name.endswith(f".{name}")]
    )
    if len(matches) != 1:
        raise OptionError(f"no array `{name}` was given; there are {', '.join(arrays) or 'none'}", name, arrays)
    return matches[0]


class OutputFile(NamedTuple):
    """`array_name` is empty for all results. `members` has, if the file is an input, its members by argument name."""

    array_name: str
    members: Mapping[str, str | None] | None


def parse_output_files(
    specs: list[str], arrays: Mapping[str, object], input_files: Mapping[str, Mapping[str, str | None]]
) -> dict[str, OutputFile]:
    """Validate the `-o` options before the run, and return them by path. `input_files` is from `list_input_files`."""
    targets: dict[str, OutputFile] = {}
    for spec in specs:
        name, equals, path = spec.partition("=")
        if not equals or os.sep in name:
            name, path = "", spec
        if not path.lower().endswith((".npy", ".npz")):
            raise OptionError(f"results go to a .npy or .npz file, not `{path}`")
        if os.path.realpath(path) in map(os.path.realpath, targets):
            raise OptionError(f"`{path}` is named twice as an output")
        same_files = [file for file in input_files if os.path.exists(path) and os.path.samefile(file, path)]
        members = {argument: member for file in same_files for argument, member in input_files[file].items()}
        targets[path] = OutputFile(name and resolve_array_name(name, arrays), members if same_files else None)
    check_outputs(targets)
    return targets


def save_results(
    targets: Mapping[str, OutputFile], outputs: dict[str, NDArray[Any]], arrays: dict[str, NDArray[Any]]
) -> None:
    files = {}
    for path, (name, members) in targets.items():
        selected, content = {name: arrays[name]} if name else outputs, io.BytesIO()
        if path.lower().endswith(".npz"):
            try:
                _write_archive(content, path, selected, members)
            except (zipfile.BadZipFile, zlib.error) as error:
                raise OptionError(f"cannot keep the other arrays of `{path}`: {error}") from None
        elif len(selected) != 1:
            name_list = ", ".join(selected) or "no array"
            raise OptionError(f"`{path}` holds one array, and the kernel writes {name_list}; write `-o NAME={path}`")
        elif members and members.keys().isdisjoint(selected):
            input_names, output_names = ", ".join(members), ", ".join(selected)
            raise OptionError(
                f"`{path}` is the input `{input_names}`, and `{output_names}` would overwrite it; name another file"
            )
        else:
            np.save(content, _view_as_npy_dtype(*selected.values()))
        files[path] = content.getvalue()
    write_outputs(files)


def _write_archive(
    content: io.BytesIO, path: str, arrays: Mapping[str, NDArray[Any]], members: Mapping[str, str | None] | None
) -> None:
    """Write `arrays` as an archive. If `path` is an input, as `members` says, its other members are kept."""
    entries = {}
    for name, array in arrays.items():
        member = (members or {}).get(name) or name
        readers = [argument for argument, source_member in (members or {}).items() if source_member == member]
        if f"{member}.npy" in entries or (readers and name not in readers):
            raise OptionError(f"`{name}` would overwrite another array, `{member}` in `{path}`; name another file")
        entries[f"{member}.npy"] = array
    with zipfile.ZipFile(content, "w") as archive:  # `np.savez` cannot save an array named `file`
        if members is not None:
            with zipfile.ZipFile(path) as original:
                archive.comment = original.comment
                for info in original.infolist():
                    archive.compression = info.compress_type
                    if entries.keys().isdisjoint([info.filename, f"{info.filename}.npy"]):
                        archive.writestr(copy(info), original.read(info))
        for filename, array in entries.items():
            with archive.open(filename, "w", force_zip64=True) as file:
                np.save(file, _view_as_npy_dtype(array))


def _view_as_npy_dtype(array: NDArray[Any]) -> NDArray[Any]:
    """NumPy's format has no names for bf16 and fp8, so they are saved as their bits."""
    return array.view(f"V{array.itemsize}") if array.dtype.type.__module__ == "ml_dtypes" else array


def print_array(name: str, array: NDArray[Any], in_full: bool) -> None:
    kind = "struct" if array.dtype.names else array.dtype.name
    print(f"{name}: {kind}[{', '.join(map(str, array.shape))}]")
    printable = array.astype(np.float32) if array.dtype.type.__module__ == "ml_dtypes" else array
    print(np.array2string(printable, max_line_width=120, threshold=sys.maxsize if in_full else 256))


def render_error_map(difference: ArrayDifference) -> list[str]:
    """Return a downsampled map whose columns are the last axis. Each character shows the largest error in a block."""
    ratios = difference.error_ratios
    if ratios.ndim == 1:
        step = -(-ratios.size // (_MAP_ROWS * _MAP_COLUMNS))
        width = min(step * _MAP_COLUMNS, ratios.size)
        ratios = np.pad(ratios, (0, -ratios.size % width), constant_values=-1).reshape(-1, width)
        row_stride, block_height, block_width = width, 1, step
    else:
        ratios = ratios.reshape(-1, ratios.shape[-1])
        row_stride, block_height, block_width = 1, -(-ratios.shape[0] // _MAP_ROWS), -(-ratios.shape[1] // _MAP_COLUMNS)
    for axis, block in enumerate((block_height, block_width)):
        ratios = np.maximum.reduceat(ratios, np.arange(0, ratios.shape[axis], block), axis)
    symbols = np.select([ratios < 0, ratios == 0, ratios <= 1], [" ", ".", "-"], "#")
    lines = [f"{index * block_height * row_stride:>8} {''.join(row)}".rstrip() for index, row in enumerate(symbols)]
    cell = f"{block_height}x{block_width}" if difference.error_ratios.ndim > 1 else block_width
    return [*lines, f"{'':8} . equal  - within tolerance  # wrong  (blocks of {cell})"]
