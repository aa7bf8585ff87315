"""Imports the package's modules from their ordinary bytecode files, with fewer system calls than Python makes.

A compile imports about 150 modules, and that is most of its time.
"""

import marshal
import os
import sys
from importlib import machinery
from importlib.util import MAGIC_NUMBER
from types import CodeType, ModuleType
lazy from collections.abc import Sequence

_HEADER_BYTES = 16


class _BytecodeLoader(machinery.SourceFileLoader):
    code: CodeType

    def exec_module(self, module: ModuleType) -> None:
        module.__file__ = self.path
        exec(self.code, vars(module))


class _BytecodeFinder:
    """Returns None if the bytecode is missing or stale, so that Python's own finder takes over and rewrites it."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> machinery.ModuleSpec | None:
        if not path or not name.startswith("coopdsl."):
            return None
        stem = name.rpartition(".")[2]
        package = f"{path[0]}{os.sep}{stem}"
        spec = _find_bytecode(name, path[0], stem)
        if not spec and (spec := _find_bytecode(name, package, "__init__")):
            spec.submodule_search_locations = [package]
        return spec


def _find_bytecode(name: str, directory: str, stem: str) -> machinery.ModuleSpec | None:
    source_path = f"{directory}{os.sep}{stem}.py"
    try:
        source = os.stat(source_path)
        with open(f"{directory}/__pycache__/{stem}.{sys.implementation.cache_tag}.pyc", "rb", buffering=0) as file:
            bytecode = file.read()
    except OSError:
        return None
    timestamp_and_size = (int(source.st_mtime) & 0xFFFFFFFF) << 32 | source.st_size << 64
    if not bytecode.startswith(MAGIC_NUMBER + timestamp_and_size.to_bytes(12, "little")):  # see PEP 552
        return None
    loader = _BytecodeLoader(name, source_path)
    loader.code = marshal.loads(memoryview(bytecode)[_HEADER_BYTES:])
    return machinery.ModuleSpec(name, loader, origin=source_path)


def enable_fast_imports() -> None:
    """It changes `sys`, so only the command calls it."""
    if not sys.pycache_prefix and not sys.flags.optimize:
        sys.meta_path.insert(0, _BytecodeFinder())
