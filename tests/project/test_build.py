"""`coopc build`"""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import coopdsl
from coopdsl.project.manifest import Manifest
from coopdsl.project.variants import expand_manifest
from coopdsl.target.profile import find_profile
from coopdsl.tuning.tuning_file import TuningResult, read_tuning
from tests.support.compilation import ROOT, run_coopc

FILL = (
    '#include "value.slang"\nRWStructuredBuffer<int> data;\n[numthreads(N, 1, 1)] void main() { data[0] = kValue; }\n'
)
PLAIN = "RWStructuredBuffer<int> data;\n[numthreads(1, 1, 1)] void main() { data[0] = 1; }\n"
PROJECT = """\
version = 1
include_dirs = ["include"]

[[kernel]]
source = "fill.slang"
defines = { N = [2, 4] }

[[kernel]]
source = "plain.slang"
"""
FILLS = ["fill-N_2.spv", "fill-N_4.spv"]
ALL = [*FILLS, "plain.spv"]


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "include").mkdir()
    (tmp_path / "include" / "value.slang").write_text("static const int kValue = 5;\n")
    for name, text in {"fill.slang": FILL, "plain.slang": PLAIN, "coopc.toml": PROJECT}.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def run_build(*arguments, **keywords):
    result = run_coopc("build", *arguments, **keywords)
    assert (result.returncode, result.stderr) == (0, "")
    return [os.path.basename(path) for path in re.findall(r"(?m)^\[\d+/\d+\] (.*)", result.stdout)]


def replace_in_file(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def expand_project(project_directory, text):
    (project_directory / "coopc.toml").write_text(text)
    return {variant.name: variant for variant in expand_manifest(Manifest("coopc.toml"))}


@pytest.mark.parametrize("jobs", [1, 3])
def test_each_variant_equals_a_single_compile(project_directory, jobs):
    assert run_build("-j", jobs) == ALL
    for size in (2, 4):
        expected = coopdsl.compile_file("fill.slang", defines={"N": size}, include_dirs=["include"], validate=True)
        assert (project_directory / "build" / f"fill-N_{size}.spv").read_bytes() == expected.spirv


def test_only_what_changed_is_rebuilt(project_directory):
    assert run_build() == ALL
    (project_directory / "fill.slang").touch()
    assert run_build() == run_build(cwd=project_directory / "include") == run_build(project_directory, cwd="/") == []
    included = project_directory / "include" / "value.slang"
    times = included.stat()
    replace_in_file(included, "5", "6")
    os.utime(included, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert run_coopc("build", "--dry-run").stdout.split() == [f"build/{name}" for name in FILLS]
    assert run_build() == FILLS
    (project_directory / "value.slang").write_text("static const int kValue = 7;\n")  # found before the other
    assert run_build() == FILLS
    replace_in_file(project_directory / "coopc.toml", "[2, 4]", "[2, 4, 8]")
    assert run_build() == ["fill-N_8.spv"]
    replace_in_file(project_directory / "coopc.toml", '"plain.slang"', '"plain.slang"\ndebug = true')
    assert run_build() == ["plain.spv"]
    (project_directory / "build" / FILLS[0]).unlink()
    (project_directory / "build" / FILLS[1]).write_text("damaged")
    assert run_build() == FILLS
    assert len(run_build("--force")) == 4
    (project_directory / "build" / ".coopc-build.json").write_text("[{")
    assert len(run_build()) == 4


def test_another_compiler_version_rebuilds_everything():
    run_build()
    script = "from coopdsl.support import version; version.__version__ = '99'; import coopdsl.__main__"
    result = subprocess.run([sys.executable, "-c", script, "build"], capture_output=True, text=True)
    assert "3 variants built, 0 up to date" in result.stdout


def test_a_changed_profile_rebuilds(project_directory):
    profile = shutil.copy(ROOT / "coopdsl" / "target" / "profiles" / "generic.json", project_directory / "my.json")
    replace_in_file(
        project_directory / "coopc.toml", '"plain.slang"', '"plain.slang"\ndevices = ["my.json", "nvidia", "none"]'
    )
    assert run_build() == [*FILLS, "plain-my.spv", "plain-nvidia.spv", "plain.spv"]
    profile.write_text(json.dumps(json.loads(profile.read_text()) | {"shared_bytes": 20000}))
    assert run_build() == ["plain-my.spv"]


def test_an_error_is_reported_once_and_fails_only_its_variants(project_directory):
    run_build()
    previous_content = (project_directory / "build" / FILLS[0]).read_bytes()
    replace_in_file(project_directory / "fill.slang", "kValue", "kValeu")
    replace_in_file(project_directory / "plain.slang", "= 1", "= 2")
    for summary in ("1 variant built, 0 up to date, 2 failed", "0 variants built, 1 up to date, 2 failed"):
        result = run_coopc("build", "-j2")
        assert (result.returncode, result.stdout.splitlines()[-1]) == (1, summary)
        assert result.stderr.count("error[") == 1
        assert "in build/fill-N_2.spv and 1 other variant" in result.stderr
    assert (project_directory / "build" / FILLS[0]).read_bytes() == previous_content
    assert len(json.loads(run_coopc("build", "--diagnostics", "json").stderr)["diagnostics"]) == 1


def test_an_interrupted_build_keeps_complete_files_and_resumes(project_directory):
    replace_in_file(project_directory / "coopc.toml", "[2, 4]", str(list(range(1, 301))))
    command = [sys.executable, "-m", "coopdsl", "build", "-j2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True) as process:
        process.stdout.readline(), process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate()[1] == b""
    assert process.returncode in (0, 130)
    assert len(run_build()) < 301
    assert len(list((project_directory / "build").iterdir())) == 302


def test_a_killed_worker_is_explained(project_directory):
    patch = "from coopdsl.project import builder; builder.write_outputs = lambda *_: os._exit(9)"
    command = [sys.executable, "-c", f"import os; {patch}; import coopdsl.__main__", "build", "-j2"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, "was killed" in result.stderr) == (1, True)
    assert run_build() == ALL


def test_a_terminal_gets_a_progress_bar():
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "coopdsl", "build"]
    subprocess.run(command, stdout=terminal, env=os.environ | {"TERM": "xterm"}, check=True)
    assert b"compiling" in os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)


def test_a_project_with_a_bom_and_crlf_builds(project_directory):
    (project_directory / "coopc.toml").write_bytes(
        b"\xef\xbb\xbf" + PROJECT.replace("\n", "\r\n").encode() + b"# caf\xe9"
    )
    assert run_build() == ALL


def test_globs_output_names_formats_and_exclusions_apply(project_directory):
    (project_directory / "coopc.toml").write_text(
        'output_dir = "out"\ninclude_dirs = "include"\ndefines = { N = [1, 2], FAST = true }\n'
        '[[kernel]]\nsource = "*.slang"\ndevices = ["generic", "nvidia"]\nemit = ["header", "reflection"]\n'
        'output = "{device}/{name}_{N}"\nexclude = [{ N = 1 }, { N = 2, device = "nvidia" }]\n'
    )
    run_build()
    written = sorted(str(path.relative_to(project_directory / "out")) for path in project_directory.glob("out/*/*"))
    assert written == [f"generic/{name}_2.{suffix}" for name in ("fill", "plain") for suffix in ("h", "json")]
    assert "#define FILL_2_WORKGROUP_SIZE_X 2\n" in (project_directory / "out/generic/fill_2.h").read_text()


def test_each_entry_point_is_a_variant(project_directory):
    (project_directory / "plain.slang").write_text(PLAIN + "[numthreads(2, 1, 1)] void other() { data[0] = 2; }")
    replace_in_file(project_directory / "coopc.toml", '"plain.slang"', '"plain.slang"\nentry = ["main", "other"]')
    assert run_build() == [*FILLS, "plain-main.spv", "plain-other.spv"]
    assert (project_directory / "build/plain-other.spv").read_bytes() == coopdsl.compile_file(
        "plain.slang", "other"
    ).spirv


def test_a_tuning_result_reaches_the_variants_of_its_device(project_directory):
    tuning = TuningResult("kernels/fill.slang", "nvidia", {"N": 16}, {}, 0.5)
    Path("tuned.json").write_bytes(tuning.encode_json())
    assert read_tuning("tuned.json") == tuning
    replace_in_file(project_directory / "fill.slang", "#include", "#ifndef N\n#define N 2\n#endif\n#include")
    replace_in_file(
        project_directory / "coopc.toml",
        "defines = { N = [2, 4] }",
        'devices = ["generic", "nvidia"]\ntuning = "tuned.json"',
    )
    replace_in_file(project_directory / "coopc.toml", "version = 1", 'emit = "reflection"')
    run_build()
    sizes = [
        json.loads(path.read_text())["workgroup_size"][0] for path in sorted(project_directory.glob("build/fill-*"))
    ]
    assert sizes == [2, 16]
    Path("tuned.json").write_bytes(tuning._replace(defines={"N": 32}).encode_json())
    assert run_build() == ["fill-nvidia.json"]
    [variant] = expand_project(project_directory, '[[kernel]]\nsource = "fill.slang"\ntuning = "tuned.json"').values()
    assert (variant.build_options().device.name, variant.build_options().defines) == ("nvidia", {"N": "32"})


def test_a_result_from_a_queried_device_builds_without_that_device(project_directory):
    profile = find_profile("amd-rdna3").data | {"name": "Some GPU (rev 2)"}
    (project_directory / "mine.json").write_text(json.dumps(profile))
    Path("tuned.json").write_bytes(TuningResult("plain.slang", "auto", {}, {}, 0.5, 64, profile).encode_json())
    for devices, name in [("", "Some_GPU__rev_2_"), ('devices = "mine.json"', "mine")]:
        options = expand_project(project_directory, KERNEL + f'tuning = "tuned.json"\n{devices}')[
            f"build/plain-{name}.spv"
        ].build_options()
        assert (options.device.data, options.subgroup_size) == (profile, 64)


KERNEL = '[[kernel]]\nsource = "plain.slang"\n'


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("", 0, "nothing to build"),
        ("version = 2\nnovelty = 1", 1, "version 1"),
        (KERNEL + "defines = {", 3, "not valid TOML"),
        (KERNEL + "debug = yes\n", 3, "not valid TOML"),
        ('[kernel]\nsource = "plain.slang"', 1, "list of tables"),
        ("\n[[kernel]]\n", 2, "needs a `source`"),
        ('[[kernel]]\nsource = "absent.slang"', 2, "no file matches"),
        (KERNEL + "# devises\ndevises = []", 4, "unknown key"),
        (KERNEL + 'devices = ["nvidai"]', 3, "did you mean `nvidia`"),
        (KERNEL + 'optimize = "fast"', 3, "`optimize` must be an integer; got 'fast'"),
        (KERNEL + 'target_env = "metal"', 3, "metal"),
        (KERNEL + 'emit = "dxil"', 3, "cannot emit"),
        (KERNEL + "defines = { N = [] }", 3, "`defines.N` must be"),
        (KERNEL + 'output = "{M}"', 3, "unknown field"),
        (KERNEL + 'output = "same"\ndefines.N = [1, 2]', 3, "two variants"),
        (KERNEL + "defines.N = [1, 2]\nexclude = [{ M = 1 }]", 4, "in no list of values"),
        (KERNEL + "defines.device = 1", 3, "cannot be called"),
        (KERNEL + 'output = ""', 3, "empty string"),
        (KERNEL + 'entry = "main"\n' + KERNEL + "entry = 3", 6, "must be a string"),
        (KERNEL + KERNEL, 3, "two variants"),
        ("subgroup_size = 3\n" + KERNEL, 1, "power of two"),
        ('[[kernel]]\nsource = "include"', 2, "no file matches"),
        ('# \ufffd\n[[kernel]]\nsource = "\ufffd"', 3, "UTF-8"),
        (KERNEL + 'tuning = "other.json"', 3, "was tuned for"),
        (KERNEL + 'tuning = "plain.json"\ndevices = "generic"', 3, "matches no variant"),
        (KERNEL + 'tuning = "plain.json"\noutput = "../plain.json"', 4, "overwrite an input"),
        (KERNEL + 'tuning = "fill.slang"', 0, "tuning result"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_an_invalid_project_is_explained(project_directory, text, line, message):
    for name in ("plain", "other"):
        Path(f"{name}.json").write_bytes(TuningResult(f"{name}.slang", "nvidia", {}, {}, 1.0).encode_json())
    with pytest.raises(coopdsl.CompileError) as caught:
        expand_project(project_directory, text)
    [diagnostic] = caught.value.diagnostics
    assert message in diagnostic.message
    assert diagnostic.line == line


def test_an_invalid_or_missing_project_writes_nothing(project_directory):
    (project_directory / "coopc.toml").write_bytes(PROJECT.encode("utf-16"))
    result = run_coopc("build")
    assert (result.returncode, "UTF-8" in result.stderr) == (1, True)
    (project_directory / "coopc.toml").unlink()
    assert run_coopc("build").returncode == run_coopc("build", "absent.toml").returncode == 2
    assert not (project_directory / "build").exists()
