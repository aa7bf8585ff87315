"""The installed package, its `__init__.py` files, and the editor extension."""

import ast
import json
import re
import shutil
import subprocess
import sys

from coopdsl.frontend.syntax.brackets import RESERVED_WORDS
from tests.support.compilation import CASES_DIRECTORY, ROOT, compile_checked


def run_command(*command, **keywords):
    result = subprocess.run(list(map(str, command)), capture_output=True, **keywords)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout


def test_it_installs_three_ways_and_runs_read_only(tmp_path):
    checkout = tmp_path / "checkout"
    for directory in ("coopdsl", "stdlib", "tools"):
        shutil.copytree(ROOT / directory, checkout / directory, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", "grammar.lark", ".gitignore"):
        shutil.copy(ROOT / name, checkout)
    for arguments in ("init -q", "add .", "-c user.name=test -c user.email=test@example.invalid commit -qm test"):
        run_command("git", *arguments.split(), cwd=checkout)
    run_command(sys.executable, "-m", "hatchling", "build", "-d", tmp_path, cwd=checkout)
    origins = [*tmp_path.glob("*.whl"), *tmp_path.glob("*.tar.gz"), f"git+{checkout.as_uri()}"]
    install_directories = [tmp_path / name for name in ("wheel", "sdist", "git")]
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]
    for origin, install_directory in zip(origins, install_directories, strict=True):
        run_command(*pip, "--no-cache-dir", "--target", install_directory, origin)
    shutil.rmtree(checkout)

    source = tmp_path / "kernel.slang"
    source.write_text("import kernels;\n" + (CASES_DIRECTORY / "kernels" / "gemm_simple.slang").read_text())
    expected = compile_checked(source, device="nvidia").spirv
    for install_directory in install_directories:
        files = sorted(install_directory.rglob("*"))
        assert {"py.typed", "LICENSE"} <= {path.name for path in files}
        run_command("chmod", "-R", "a-w", install_directory)
        # -S hides Lark, so the compile also shows that the shipped parser tables are used.
        command = [
            sys.executable,
            "-S",
            "-B",
            install_directory / "bin" / "coopc",
            source,
            "--device",
            "nvidia",
            "-o",
            "-",
        ]
        home = tmp_path / f"home of {install_directory.name}"
        spirv = run_command(*command, cwd=install_directory, env={"PYTHONPATH": install_directory, "HOME": home})
        run_command("chmod", "-R", "u+w", install_directory)
        assert (spirv, sorted(install_directory.rglob("*"))) == (expected, files)
        # They were installed without bytecode, and the next run should not have to make it again.
        assert list(home.glob(".cache/coopc/**/compilation.*.pyc"))


def test_package_initialisers_hold_only_a_docstring_and_re_exports():
    for path in (ROOT / "coopdsl").rglob("__init__.py"):
        docstring, *statements = map(ast.unparse, ast.parse(path.read_bytes()).body)
        assert docstring.startswith(("'", '"')), path
        assert all(re.match(r"(lazy )?from |__all__ = ", statement) for statement in statements), path


def test_the_extension_is_complete_and_its_grammar_knows_the_reserved_words():
    directory = ROOT / "editors" / "vscode"
    manifest = json.loads((directory / "package.json").read_text())
    [language], [grammar] = (manifest["contributes"][key] for key in ("languages", "grammars"))
    assert (directory / manifest["main"]).is_file()
    assert json.loads((directory / language["configuration"]).read_text())["comments"]["lineComment"] == "//"
    rules = json.loads((directory / grammar["path"]).read_text())
    assert rules["scopeName"] == grammar["scopeName"]

    def find_scope(text):
        return next((rule["name"] for rule in rules["patterns"] if re.fullmatch(rule.get("match", ""), text)), None)

    assert [word for word in RESERVED_WORDS if not word.startswith("__") and not find_scope(word)] == []
    assert [find_scope(text) for text in ("float4x4", "1.5e-3f", "floaty")] == [
        *("support.type.primitive.slang", "constant.numeric.slang", None)
    ]
