"""Runs one pass on IR text, and compares the printed result.

Each file in tests/data/passes is named `PASS.DESCRIPTION.ir`. It has the input, the line `// expected:`, and the IR
after the pass, or nothing if the pass must not change it. A line `// options: {...}` gives options as JSON.
"""

import json
import re
from pathlib import Path

import pytest

from coopdsl.compiler import pass_registry
from coopdsl.compiler.compilation import Compilation
from coopdsl.compiler.pass_runner import run_pass
from coopdsl.compiler.pipeline import ANALYSIS, CODE_GENERATION
from coopdsl.diagnostics.source import Source
from coopdsl.ir.printer import print_module
from coopdsl.ir.verifier import verify_module
from coopdsl.target.options import Options
from tests.support.ir_parser import parse_module

CASES = sorted((Path(__file__).parents[1] / "data/passes").glob("*.ir"))


def run_pass_on_text(pass_name, text):
    """Return whether the pass reported a change, and the resulting IR."""
    options = re.search(r"^// options: (.*)", text, re.MULTILINE)
    compilation = Compilation(Source("empty.slang", ""), Options(**json.loads(options[1]) if options else {}))
    compilation.run_front_end(needs_entry=False)  # loads the prelude, whose functions some passes call
    module = parse_module(text)
    verify_module(module, after="parsing")
    has_changed = run_pass(pass_name, module, compilation.context)
    verify_module(module, after=pass_name)
    return has_changed, print_module(module)


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_pass_gives_expected_ir(path):
    input_text, expected = path.read_text().split("// expected:\n")
    has_changed, actual = run_pass_on_text(path.name.partition(".")[0], input_text)
    assert actual == (expected or print_module(parse_module(input_text)))
    assert has_changed or not expected


def test_pipeline_uses_exactly_the_registered_passes():
    scheduled = {name for each in ANALYSIS + CODE_GENERATION for name in (each.name, *each.then)}
    registered = {name for name in dir(pass_registry) if not name.startswith("_")}
    assert scheduled == registered
    assert all(callable(getattr(pass_registry, name)) for name in registered)
