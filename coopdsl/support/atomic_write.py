"""Writes files so that a failure or an interruption leaves their previous contents intact."""

import os
from collections.abc import Mapping
from contextlib import suppress

STANDARD_OUTPUT = "-"


def write_files_atomically(files: Mapping[str, bytes]) -> None:
    """No file is replaced until all are written. An OSError's `filename` is the key of `files` that failed."""
    streams = [path for path in files if _is_stream(path)]
    temporary_paths: dict[str, str] = {}
    path = ""
    try:
        for path in files:
            if path not in streams:
                directory = os.path.dirname(os.path.realpath(path))
                temporary_paths[path] = os.path.join(directory, f".coopc-{os.urandom(6).hex()}.partial")
                _write_file(temporary_paths[path], files[path], permissions_from=path)
        for path in streams:
            _write_file(1 if path == STANDARD_OUTPUT else path, files[path])
        for path in list(temporary_paths):
            os.replace(temporary_paths[path], os.path.realpath(path))
            del temporary_paths[path]
    except OSError as error:
        error.filename = path
        raise
    finally:
        for temporary_path in temporary_paths.values():
            with suppress(OSError):
                os.unlink(temporary_path)


def _is_stream(path: str) -> bool:
    """Return whether `path` must be opened directly: a pipe, a device, or a directory, which then fails to open."""
    is_special = os.path.exists(path) and not os.path.isfile(path)
    return is_special or path in (STANDARD_OUTPUT, "/dev/stdout") or path.endswith(os.sep)


def _write_file(target: str | int, content: bytes, permissions_from: str | None = None) -> None:
    with open(target, "wb", closefd=isinstance(target, str)) as file:
        if permissions_from:
            with suppress(OSError):  # there is no such file yet, or the file system has no permissions
                os.chmod(target, os.stat(permissions_from).st_mode & 0o777)
        file.write(content)
