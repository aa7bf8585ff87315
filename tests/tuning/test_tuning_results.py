"""A saved tuning result overrides nothing in the project, and a stale one is an error."""

import json
import shutil
from pathlib import Path

import pytest

from coopdsl.cli.main import main
from coopdsl.lsp.settings import find_compile_options
from coopdsl.project.manifest import Manifest
from coopdsl.project.variants import expand_manifest
from tests.support.compilation import ROOT, compile_checked

SOURCE = """\
#include "width.h"
RWStructuredBuffer<float> y;
[numthreads(GROUP, 1, 1)] void main(uint i : SV_DispatchThreadID) { if (i < N) y[i] = 1; }
[numthreads(GROUP, 1, 1)] void other(uint i : SV_DispatchThreadID) { y[i] = 2; }
"""
HEADER = "#ifndef WIDTH\n#define WIDTH 4\n#endif\n#define GROUP WIDTH\n"
VERSION_1 = {"version": 1, "source": "k.slang", "device": None, "choices": {}, "seconds": 1}


@pytest.fixture(scope="module")
def tuned_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tuned")
    (directory / "k.slang").write_text(SOURCE)
    (directory / "width.h").write_text(HEADER)
    search = "y=zeros:64 --groups N/WIDTH -DN=64 --try WIDTH=16 --search macros --repeat 1".split()
    assert main(["tune", str(directory / "k.slang"), *search, "-o", str(directory / "k.json")]) == 0
    return directory


@pytest.fixture
def build_project(tuned_directory, tmp_path, monkeypatch, capsys):
    shutil.copytree(tuned_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run_build(settings="defines.N = 4096", source="k.slang"):
        Path("coopc.toml").write_text(f'[[kernel]]\nsource = "{source}"\ntuning = "k.json"\n{settings}')
        capsys.readouterr()
        return main(["build", "-j1", "--diagnostics", "short"]), capsys.readouterr().err

    return run_build


def compile_expected(**options):
    return compile_checked(Path("k.slang"), **options).spirv


def update_result(**changes):
    Path("k.json").write_text(json.dumps(json.loads(Path("k.json").read_text()) | changes))


def test_only_searched_macros_are_saved_and_applied(build_project):
    assert json.loads(Path("k.json").read_text())["defines"] == {"WIDTH": "16"}
    Path("k.slang").write_bytes(f"// Comments and line endings do not count.\n{SOURCE}".replace("\n", "\r\n").encode())
    assert build_project() == (0, "")
    assert Path("build/k.spv").read_bytes() == compile_expected(defines={"N": 4096, "WIDTH": 16})
    assert build_project("defines = { N = 4096, WIDTH = 16 }") == (0, "")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("defines.WIDTH = 8", "sets `WIDTH` to 16, and the kernel already sets it to 8"),
        ("choices.unroll = 1", "sets `unroll` to 2, and the kernel already sets it to 1"),
        ("subgroup_size = 32", "sets `subgroup_size` to 8, and the kernel already sets it to 32"),
        ('entry = "other"', "matches no variant"),
    ],
)
def test_a_conflict_is_an_error(build_project, settings, message):
    update_result(choices={"unroll": 2}, subgroup_size=8)
    status, errors = build_project(f"defines.N = 64\n{settings}")
    assert status == 1 and message in errors and not list(Path().glob("build/*.spv"))


def test_a_result_applies_only_to_its_entry_point(build_project):
    assert build_project('defines.N = 64\nentry = ["main", "other"]') == (0, "")
    assert Path("build/k-other.spv").read_bytes() == compile_expected(entry="other", defines={"N": 64})
    update_result(entry="other")
    assert "for the entry point `other`, not `main`" in build_project()[1]


@pytest.mark.parametrize("version", [1, 2])
def test_a_renamed_macro_is_an_error(build_project, version):
    if version == 1:
        Path("k.json").write_text(json.dumps(VERSION_1 | {"defines": {"WIDTH": "16"}}))
    assert build_project() == (0, "")
    Path("width.h").write_text("// formerly WIDTH\n" + HEADER.replace("WIDTH", "SIZE"))
    status, errors = build_project()
    assert status == 1 and "does not use its macro `WIDTH`" in errors


def test_a_pasted_macro_is_used(build_project):
    Path("width.h").write_text("#define JOIN(a, b) a##b\n#define GROUP JOIN(WID, TH)\n")
    assert build_project() == (0, "")


@pytest.mark.parametrize("version", [1, 2])
def test_another_source_of_the_same_name_is_an_error(build_project, version):
    if version == 1:
        Path("k.json").write_text(json.dumps(VERSION_1 | {"defines": {"WIDTH": "16"}}))
    Path("second").mkdir()
    Path("second/k.slang").write_text(SOURCE.replace("= 1", "= 3"))
    settings = 'defines.N = 64\ninclude_dirs = "."'
    status, errors = build_project(settings, "second/k.slang")
    assert status == 1 and "was tuned for another" in errors
    assert find_compile_options("second/k.slang")["defines"] == {"N": 64, "WIDTH": "16"}  # editing is still possible


def test_version_1_never_overrides_a_define(build_project):
    Path("k.json").write_text(json.dumps(VERSION_1 | {"defines": {"N": "64", "WIDTH": "16"}}))
    status, errors = build_project()
    assert status == 1 and "sets `N` to 64, and the kernel already sets it to 4096" in errors
    assert build_project("") == (0, "")
    assert Path("build/k.spv").read_bytes() == compile_expected(defines={"N": 64, "WIDTH": 16})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seconds": "n/a"}, "`seconds` must be a number"),
        ({"source_digest": None}, "needs `source_digest`"),
        ({"defines": {"WIDTH": [16]}}, "`defines.WIDTH` must be a string"),
        ({"choices": {"unroll": "2"}}, "`choices.unroll` must be an integer"),
        ({"profile": {"version": 1}}, "in the `profile` of `k.json`"),
        ({"version": 3}, "needs a newer coopc"),
    ],
)
def test_the_error_for_a_malformed_result_names_the_key(build_project, changes, message):
    update_result(**changes)
    status, errors = build_project()
    assert status == 1 and message in errors


def test_the_project_accepts_fast_math_and_no_alias(build_project):
    assert build_project("defines.N = 64\nfast_math = true\nno_alias = true") == (0, "")
    [options] = [variant.build_options() for variant in expand_manifest(Manifest("coopc.toml"))]
    assert options.fast_math and options.no_alias


def test_the_files_of_release_0_1_0_still_build(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests" / "data" / "released" / "0.1.0", tmp_path / "project"))
    assert (main(["build", "-j1"]), capsys.readouterr().err) == (0, "")
    saved = json.loads(Path("matmul.tuning.json").read_text())
    [tuned] = Path("build").glob("tuned-*.spv")
    assert (
        tuned.read_bytes()
        == compile_checked(Path("matmul.slang"), defines=saved["defines"], device=saved["profile"]).spirv
    )
    assert {path.name for path in Path("build").glob("matmul-*")} == {
        f"matmul-TM_{size}-{device}.{suffix}"
        for size in (16, 32)
        for device in ("queried_profile", "nvidia-khr")
        for suffix in ("spv", "json", "h")
    }
