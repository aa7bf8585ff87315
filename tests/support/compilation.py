"""Compilation helpers for all tests. `./check` provides the validator and the drivers; a missing one is a failure."""

import subprocess
import sys
from pathlib import Path

import pytest

import coopdsl

ROOT = Path(__file__).resolve().parents[2]
CASES_DIRECTORY = ROOT / "tests" / "data" / "cases"


def compile_checked(source, **options):
    """Compile source text or a path, verifying the IR after each pass and the result with spirv-val."""
    options = {"validate": True, "verify_each": True, **options}
    return coopdsl.compile_file(source, **options) if isinstance(source, Path) else coopdsl.compile(source, **options)


def expect_compile_errors(source, **options):
    """Assert that `source` fails to compile, and return the diagnostics."""
    with pytest.raises(coopdsl.CompileError) as raised:
        compile_checked(source, **options)
    return raised.value.diagnostics


def run_coopc(*arguments, **keywords):
    """Run `coopc` in a subprocess."""
    command = [sys.executable, "-m", "coopdsl", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, **{"text": True, **keywords})
