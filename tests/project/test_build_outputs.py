"""C headers, depfiles and output names, with unusual characters."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from coopdsl.cli.main import main
from coopdsl.compiler.outputs import render_depfile
from coopdsl.diagnostics import CompileError
from tests.support.compilation import ROOT, compile_checked, run_coopc

SOURCE = "RWStructuredBuffer<int> data;\n[numthreads(1, 1, 1)] void main() { data[0] = 1; }\n"


@pytest.fixture(autouse=True)
def enter_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.slang").write_text(SOURCE)


def check_included_together(paths):
    """Compile a C file that includes each header twice, and uses the array and a macro of each."""
    texts = [path.read_text() for path in paths]
    arrays = [re.search(r"uint32_t (\w+)\[", text)[1] for text in texts]
    sizes = [re.search(r"#define (\w+_SPIRV_SIZE)", text)[1] for text in texts]
    assert len(set(arrays)) == len(set(sizes)) == len(paths)
    program = f"{''.join(texts * 2)}const void *arrays[] = {{{', '.join(arrays)}}};\n"
    command = ["cc", "-std=c99", "-Werror", "-pedantic", "-fsyntax-only", "-xc", "-"]
    subprocess.run(command, input=program.encode("ascii"), check=True)


def test_headers_with_similar_names_can_be_included_together():
    paths = [Path(f"{stem}.h") for stem in ("a+b", "a-b", "a b", "a*b", "é", "è", "行列", "畳込")]
    for path in paths:
        assert main(["k.slang", "-o", str(path)]) == 0
    check_included_together(paths)
    assert "uint32_t a_b_spirv[" in Path("a-b.h").read_text()


def test_a_build_gives_each_header_its_own_symbols():
    values = '["a+b", "a-b", "a_b", "a.b", "A_B", "é", "è"]'
    Path("coopc.toml").write_text(f'[[kernel]]\nsource = "k.slang"\nemit = "header"\ndefines.OP = {values}')
    assert main(["build", "-j1"]) == 0
    paths = list(Path("build").glob("*.h"))
    assert len(paths) == 7
    check_included_together(paths)


def test_different_modules_of_one_name_have_different_guards():
    guards = set()
    for options in ([], ["-g"]):
        assert main(["k.slang", "-o", "k.h", *options]) == 0
        guards.add(re.search("#ifndef .*", Path("k.h").read_text())[0])
    assert len(guards) == 2


def test_a_header_states_the_subgroup_size_and_the_features():
    assert main([str(ROOT / "examples" / "matmul.slang"), "--device", "nvidia-khr", "-o", "k.h"]) == 0
    macros = dict(re.findall(r"#define K_(\w+) (.*)", Path("k.h").read_text()))
    assert (macros["SUBGROUP_SIZE"], macros["FEATURE_cooperativeMatrix"]) == ("32", "1")
    reflection = compile_checked(ROOT / "examples" / "matmul.slang", device="nvidia-khr").reflection
    assert macros["REQUIRE_FULL_SUBGROUPS"] == str(int(reflection["require_full_subgroups"]))
    assert macros["PROPERTIES"].strip('"').split() == reflection["properties"]
    assert {"cooperativeMatrix", "vulkanMemoryModel"} <= set(macros["FEATURES"].strip('"').split())


def test_accented_names_under_an_ascii_locale():
    Path("noyau é.slang").write_text(SOURCE)
    Path("coopc.toml").write_text(
        'output_dir = "résultat"\n[[kernel]]\nsource = "noyau é.slang"\nname = "café"\n'
        'defines.V = ["è"]\nemit = ["header", "spirv"]'
    )
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = run_coopc("build", env=environment)
    assert (result.returncode, result.stderr) == (0, "")
    assert sorted(path.name for path in Path("résultat").glob("c*")) == ["café-V_è.h", "café-V_è.spv"]
    assert "0 variants built, 1 up to date" in run_coopc("build", env=environment).stdout


BUILD_FILES = {
    "make": ("Makefile", "out:\n\t@echo compiling; touch out\n-include out.d\n"),
    "ninja": ("build.ninja", "rule r\n  command = echo compiling; touch out\n  depfile = out.d\nbuild out: r\n"),
}


@pytest.mark.parametrize("tool", BUILD_FILES)
@pytest.mark.parametrize("name", [*(f"a{character}b.h" for character in " #$:+,()[]{}@!~\\é"), "a (x86) [1].h"])
def test_a_depfile_tracks_an_input_until_it_is_deleted(tool, name):
    def is_rebuilt():
        return "compiling" in subprocess.run([tool], capture_output=True, text=True, check=True).stdout

    Path(BUILD_FILES[tool][0]).write_text(BUILD_FILES[tool][1])
    Path(name).touch()
    Path("out.d").write_bytes(render_depfile("out", ["k.slang", name]))
    assert (is_rebuilt(), is_rebuilt()) == (True, False)
    os.utime(name, (modified := os.stat("out").st_mtime + 2, modified))
    assert is_rebuilt()
    Path(name).unlink()
    assert is_rebuilt()


@pytest.mark.parametrize("name", [*(f"a{character}b.h" for character in "&'\"`*?<>^|;=%\t"), "~a", "a(b)", "[k].slang"])
def test_a_name_that_make_or_ninja_would_misread_is_refused(name):
    with pytest.raises(CompileError, match="a depfile cannot contain"):
        render_depfile("out", [name])
