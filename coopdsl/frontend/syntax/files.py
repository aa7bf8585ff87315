"""Reads source files, and finds the ones that a program includes or imports."""

import os
from collections.abc import Mapping, Sequence

from coopdsl.diagnostics.source import Source
from coopdsl.diagnostics.source_files import read_source


class SourceLoader:
    """Searches `in_memory`, then the disk: in the including file's directory, then in `include_directories`."""

    def __init__(self, include_directories: Sequence[str] = (), in_memory: Mapping[str, str] | None = None) -> None:
        self.include_directories = include_directories
        self.in_memory = {os.path.normpath(name): text for name, text in (in_memory or {}).items()}
        self.read_from_disk: list[str] = []
        self.missing_paths: list[str] = []  # failed lookups; creating one of these files changes the program
        self._sources: dict[str, Source] = {}
        self._lookup_cache: dict[tuple[str, str], Source | None] = {}

    def find_source(self, name: str, includer: Source) -> Source | None:
        """Resolve `name` from `includer`. Lookups are cached, and each file has one `Source` object."""
        if (name, includer.name) not in self._lookup_cache:
            self._lookup_cache[name, includer.name] = self._search_paths(name, includer)
        return self._lookup_cache[name, includer.name]

    def _search_paths(self, name: str, includer: Source) -> Source | None:
        directories = (os.path.dirname(includer.name), *self.include_directories)
        for path in (os.path.normpath(os.path.join(directory, name)) for directory in (*directories, "")):
            if path in self.in_memory:
                if path not in self._sources:
                    self._sources[path] = Source(path, self.in_memory[path])
                return self._sources[path]
        disk_name = os.fsdecode(name.encode(errors="surrogateescape"))  # `name` is UTF-8 in any locale
        for path in (os.path.normpath(os.path.join(directory, disk_name)) for directory in directories):
            if os.path.isfile(path):
                return self.open_source(path)
            self.missing_paths.append(path)
        return None

    def open_source(self, path: str) -> Source:
        real_path = os.path.realpath(path)
        if real_path not in self._sources:
            self._sources[real_path] = read_source(path)
            self.read_from_disk.append(path)
        return self._sources[real_path]
