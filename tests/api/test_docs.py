"""Runs the code in the manual: each page in order, in an empty directory that holds a copy of `examples/`.

- `slang` blocks with `numthreads` compile without diagnostics. A first line `// NAME.slang` also saves the block.
- `python` blocks run, in one namespace for a page; `toml` and `json` blocks parse.
- In `sh` blocks, the lines that start with `coopc` run and succeed.
- After the language, `file=NAME` saves a block and `no-run` skips it. `append=PATH` blocks have a test of their own.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

import pytest

from tests.support.compilation import ROOT, compile_checked

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"(?ms)^( *)```(\w*)([^\n]*)\n(.*?)^\1```$")


def run_block(language, code, location, namespace):
    if language == "slang" and "numthreads" in code:
        assert compile_checked(code, filename=location.replace("/", "_")).diagnostics == []
    elif language == "python":
        exec(compile(code, location, "exec"), namespace)
    elif language in ("toml", "json"):
        (tomllib if language == "toml" else json).loads(code)
    elif language in ("sh", "bash"):
        for line in re.findall(r"(?m)^coopc .*", code.replace("\\\n", "")):
            result = subprocess.run(["bash", "-o", "pipefail", "-c", line], capture_output=True, text=True)
            assert result.returncode == 0, f"{location}: {line}\n{result.stderr}"


# The catalogue of errors has a test of its own.
@pytest.mark.parametrize("page", [page for page in PAGES if page.name != "errors.md"], ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        language, flags, code = block[2], block[3], textwrap.dedent(block[4])
        if name := re.search(r"file=(\S+)", flags) or re.match(r"// (\S+\.slang)\n", code):
            Path(name[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(name[1]).write_text(code, encoding="utf-8")
        if "no-run" not in flags and "append=" not in flags:
            line = text.count("\n", 0, block.start()) + 1
            run_block(language, code, f"{page.name}:{line}", namespace)


def test_walkthrough_adds_an_instruction_in_five_files(tmp_path):
    for name in ("coopdsl", "stdlib"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "grammar.lark", tmp_path)
    blocks = BLOCK.findall((ROOT / "docs/internals/adding-an-instruction.md").read_text(encoding="utf-8"))
    additions = {tmp_path / flags.removeprefix(" append="): code for _, _, flags, code in blocks}
    assert sum(path.exists() for path in additions) == 5
    for path, code in additions.items():
        with path.open("a", encoding="utf-8") as file:
            file.write(code)
    result = subprocess.run([sys.executable, tmp_path / "check_dot.py"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", page.read_text(encoding="utf-8")))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_link_targets_exist(page):
    prose = re.sub("`[^`\n]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in list_anchors(target)
