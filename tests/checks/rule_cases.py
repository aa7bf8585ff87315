"""Reads the test programs in data/rules/*.txt, and runs the checks on a program.

Each program starts with `== WORKGROUP_SIZE name`. Lines before a `--` are declarations, and the rest is the body of
`main`. Exactly the lines that end in `// error RULE` or `// warning RULE` get a diagnostic. Replacing the lines that
start with `- ` by those that start with `+ ` gives the corrected program, which gets none.
"""

import re

import pytest

import coopdsl
from coopdsl.compiler.compilation import Compilation
from coopdsl.diagnostics.source import Source
from coopdsl.target.options import Options
from tests.support.compilation import ROOT

RULES_DIRECTORY = ROOT / "tests" / "data" / "rules"
PRELUDE = (RULES_DIRECTORY / "prelude.slang").read_text()


def build_program(workgroup_size, text):
    """`workgroup_size` is X or "XxY". If it is "0", `text` has its own entry point."""
    if workgroup_size == "0":
        return PRELUDE + text
    declarations, _, body = text.rpartition("--\n")
    x, _, y = str(workgroup_size).partition("x")
    return f"{PRELUDE}{declarations}MAIN({x}, {y or 1})\n{{\n{body}\n}}\n"


def select_diff_side(text, sign):
    lines = [line for line in text.splitlines() if line[:2] not in ("- ", "+ ") or line[0] == sign]
    return "".join(line.removeprefix(f"{sign} ") + "\n" for line in lines)


def iterate_rule_cases():
    for path in sorted(RULES_DIRECTORY.glob("*.txt")):
        for workgroup_size, name, text in re.findall(
            r"^== (\S+) (.*)\n((?:(?!==).*\n)*)", path.read_text(), re.MULTILINE
        ):
            yield pytest.param(build_program(workgroup_size, select_diff_side(text, "-")), id=f"{path.stem}: {name}")
            if select_diff_side(text, "-") != text:
                corrected = re.sub(r"// (error|warning) .*", "", select_diff_side(text, "+"))
                yield pytest.param(build_program(workgroup_size, corrected), id=f"{path.stem}: {name}, corrected")


def collect_diagnostics(source, **options):
    try:
        compilation = Compilation(Source("test.slang", source), Options(verify_each=True, **options))
        compilation.run_front_end(needs_entry=False)
    except coopdsl.CompileError as error:
        return error.diagnostics
    return compilation.get_warnings()
