"""Finds the files that ship with the package, and caches what is derived from them."""

import marshal
import os
import sys
from binascii import crc32
from collections.abc import Callable, Iterable
from contextlib import suppress
lazy from typing import Any

from coopdsl.support.atomic_write import write_files_atomically
from coopdsl.support.version import __version__

PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_MARSHAL_VERSION = 4  # every supported Python reads it


def get_resource_path(name: str) -> str:
    """The path of `grammar.lark` or `stdlib`: inside an installed package, beside it in a checkout."""
    installed_path = os.path.join(PACKAGE_DIRECTORY, name)
    return installed_path if os.path.exists(installed_path) else os.path.join(os.path.dirname(PACKAGE_DIRECTORY), name)


def load_or_build(name: str, inputs: Iterable[str], build: Callable[[], Any]) -> Any:
    """Return the result of `build`, cached on disk until the contents of a file in `inputs` change."""
    digest = 0
    for path in inputs:
        with open(path, "rb") as file:
            digest = crc32(file.read(), digest)
    cache_paths = [
        os.path.join(PACKAGE_DIRECTORY, "__pycache__", f"{name}.cache"),
        *_get_user_cache_paths(f"{name}-{digest:08x}.cache"),
    ]
    for path in (os.path.join(PACKAGE_DIRECTORY, "caches", f"{name}.cache"), *cache_paths):  # a wheel ships the first
        with suppress(OSError, EOFError, ValueError, TypeError), open(path, "rb") as file:
            stored_digest, value = marshal.loads(file.read())
            if stored_digest == digest:
                return value
    value = build()
    for path in cache_paths:
        with suppress(OSError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            write_files_atomically({path: marshal.dumps((digest, value), _MARSHAL_VERSION)})
            break
    return value


def enable_user_bytecode_cache() -> None:
    """Write bytecode to the user's cache if the package has none. It changes `sys`, so only the command calls it."""
    if os.path.exists(__spec__.cached or PACKAGE_DIRECTORY):
        return
    for directory in _get_user_cache_paths(f"bytecode-{__version__}"):
        with suppress(OSError):
            os.makedirs(directory, exist_ok=True)
            if os.access(directory, os.W_OK):
                sys.pycache_prefix, sys.dont_write_bytecode = directory, False


def _get_user_cache_paths(name: str) -> list[str]:
    """Return a list of one path, or an empty list if the user has no home directory."""
    directory = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [os.path.join(directory, "coopc", name)] if os.path.isabs(directory) else []
