"""Builds the parser tables and the standard library's index at installation, instead of at the first compile."""

import compileall
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def fill_caches(directory):
    # Without a user cache to load them from, the caches are built and written into the package.
    search_path = os.pathsep.join(filter(None, [str(directory), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"XDG_CACHE_HOME": "none", "PYTHONPATH": search_path}
    command = [sys.executable, "-B", "-c", "import coopdsl.compiler.compilation"]
    subprocess.run(command, cwd=directory, env=environment, check=True)


class CacheHook(BuildHookInterface):
    def initialize(self, version, build_data):
        self.temporary_directory = tempfile.TemporaryDirectory()
        root, copy = Path(self.root), Path(self.temporary_directory.name)
        if version == "editable":  # an installer writes bytecode only for the files that it copies
            compileall.compile_dir(root / "coopdsl", quiet=2)
            fill_caches(root)
            return
        # A copy, since the sources may be read-only or hold stale caches.
        for directory in ("coopdsl", "stdlib"):
            shutil.copytree(root / directory, copy / directory, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(root / "grammar.lark", copy)
        (copy / "coopdsl").chmod(0o755)
        fill_caches(copy)
        for cache in (copy / "coopdsl" / "__pycache__").glob("*.cache"):
            build_data["force_include"][str(cache)] = f"coopdsl/caches/{cache.name}"

    def finalize(self, version, build_data, artifact_path):
        self.temporary_directory.cleanup()
