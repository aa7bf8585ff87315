"""The `coopc` command, mostly run as a subprocess."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
import time

import pytest

import coopdsl
from coopdsl.cli import main
from tests.support.compilation import CASES_DIRECTORY, ROOT, run_coopc

VALID_SOURCE = """\
#ifndef N
#define N 1
#endif
RWStructuredBuffer<int> data;
[shader("compute")] [numthreads(N, 1, 1)] void fill() { data[0] = 7; }
"""
INVALID_SOURCE = VALID_SOURCE.replace("data[0]", "dtaa[0]")
COMMAND = [sys.executable, "-m", "coopdsl"]


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COOPC_TRACEBACK", raising=False)
    (tmp_path / "good.slang").write_text(VALID_SOURCE)
    (tmp_path / "bad.slang").write_text(INVALID_SOURCE)
    return tmp_path


def read_manual_page(name):
    return next((ROOT / "docs").rglob(name)).read_text()


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def test_a_clean_compile_is_silent_and_gives_the_bytes_of_the_api(directory):
    result = run_coopc("good.slang", "-D", "N=4", "--validate", "--reflect", "r.json")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    kernel = coopdsl.compile(VALID_SOURCE, defines={"N": 4})
    assert (directory / "good.spv").read_bytes() == kernel.spirv
    assert json.loads((directory / "r.json").read_text()) == json.loads(json.dumps(kernel.reflection))


def test_a_clean_compile_loads_no_heavy_module():
    script = "import sys; from coopdsl.cli.main import main; assert main(sys.argv[1:]) == 0; print(*sys.modules)"
    command = [sys.executable, "-c", script, CASES_DIRECTORY / "kernels" / "gemm_shared.slang"]
    subprocess.run(command, capture_output=True, check=True)  # a checkout builds its caches, with Lark, on first use
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert {"numpy", "rich", "lark", "dataclasses", "pygls"}.isdisjoint(loaded)


def test_compile_may_be_named_like_the_other_commands(directory):
    assert run_coopc("compile", "good.slang", "--output", "out.spv").returncode == 0
    assert (directory / "out.spv").read_bytes() == coopdsl.compile(VALID_SOURCE).spirv
    assert "write `coopc good.slang`" in run_coopc("build", "good.slang").stderr


def test_lists_of_extensions_are_joined():
    kernel = CASES_DIRECTORY / "kernels" / "gemm_tensor.slang"
    lists = [
        "--spirv-ext=+SPV_KHR_cooperative_matrix,+SPV_NV_cooperative_matrix2",
        "--spirv-ext=+SPV_NV_tensor_addressing",
    ]
    assert [run_coopc(kernel, *flags).returncode for flags in (lists, lists[:1], ["--spirv-ext="])] == [0, 1, 1]


def test_slangc_spellings(directory):
    flags = "-entry fill -stage compute -target spirv -profile spirv_1_6 -capability spvCooperativeMatrixKHR -O3 -g0"
    assert run_coopc("good.slang", *flags.split(), "-o", "a.spv", "-depfile", "a.d").returncode == 0
    assert (directory / "a.spv").read_bytes() == coopdsl.compile(VALID_SOURCE).spirv
    assert (directory / "a.d").read_text() == "a.spv: good.slang\n\ngood.slang:\n"
    assert run_coopc("-target", "spirv-asm", "good.slang", "-o", "-").stdout == coopdsl.compile(VALID_SOURCE).asm


def test_the_scalar_layout_is_slangcs(directory):
    (directory / "packed.slang").write_text("""
        struct S { float a; float3 b; float2 c[2]; };
        StructuredBuffer<S> plain; StructuredBuffer<S, Std430DataLayout> named; ConstantBuffer<S> fixed;
        RWStructuredBuffer<float3> o;
        [numthreads(1, 1, 1)] void main(uniform float k, uniform float3 v)
        { o[1] = k * v + plain[1].b + named[0].b + fixed.b; }""")
    assert run_coopc("packed.slang", "-fvk-use-scalar-layout", "--reflect", "r.json", "--validate").returncode == 0
    parsed = json.loads((directory / "r.json").read_text())
    blocks = parsed["bindings"] + parsed["push_constants"]
    offsets = [[field["offset"] for field in block.get("fields", ())] for block in blocks]
    assert offsets == [[0, 4, 16], [0, 16, 32], [0, 4, 16], [], [0, 4]]
    inputs = "plain=ones:2 named=ones:1 fixed.a=0 fixed.b=1,2,3 fixed.c=[0,0],[0,0] k=2 v=10,20,30 o=zeros:2"
    result = run_coopc("run", "packed.slang", "--scalar-layout", "--on", "vulkan", *inputs.split())
    assert "[23. 44. 65.]" in result.stdout, result.stderr


def test_the_output_suffix_selects_the_format(directory):
    kernel = coopdsl.compile(VALID_SOURCE)
    for flags, expected in [("a.spvasm", kernel.asm), ("b.spv-asm", kernel.asm), ("c.h --emit ir", kernel.ir)]:
        assert main.main(["good.slang", "-o", *flags.split()]) == 0
        assert (directory / flags.split()[0]).read_text() == expected


def test_debug_information_holds_the_source_and_its_lines():
    listing = run_coopc("good.slang", "-g", "--validate", "--emit", "asm", "-o", "-").stdout
    assert "data[0] = 7;" in listing
    assert re.search(r"OpLine %\S+ 5 ", listing)


def test_standard_input_and_output():
    result = run_coopc("-", "-o", "-", input=b"\xef\xbb\xbf" + VALID_SOURCE.replace("\n", "\r\n").encode(), text=False)
    assert result.stdout == coopdsl.compile(VALID_SOURCE).spirv
    assert run_coopc("-", "--diagnostics", "short", input=INVALID_SOURCE).stderr.startswith(
        "<stdin>:5:57: error[E0201]"
    )


def test_several_inputs_are_independent(directory):
    (directory / "sub").mkdir()
    (directory / "sub" / "other.coop").write_text(VALID_SOURCE)
    assert run_coopc("good.slang", "bad.slang", "-DN=2", "sub/other.coop").returncode == 1
    assert sorted(path.name for path in directory.rglob("*.spv")) == ["good.spv", "other.spv"]
    assert (directory / "other.spv").exists()


def test_check_writes_nothing_and_needs_no_entry_point(directory):
    (directory / "library.slang").write_text("int one() { return 1; }")
    before = read_files(directory)
    assert run_coopc("check", "good.slang", "library.slang").returncode == 0
    assert run_coopc("check", "bad.slang").returncode == 1
    assert read_files(directory) == before


@pytest.mark.parametrize("first", ["main", "other"])
def test_check_looks_at_every_entry_point(directory, capsys, first):
    kernel = "[numthreads(64, 1, 1)] void %s(uint i : SV_GroupIndex) { if (i == 0) GroupMemoryBarrierWithGroupSync(); }"
    (directory / "two.slang").write_text("\n".join(["#warning shared", kernel % first, kernel % "second"]))
    assert main.main(["check", "two.slang", "--diagnostics", "short"]) == 1
    assert [line.split(":")[1] for line in capsys.readouterr().err.splitlines()] == ["1", "2", "3"]


def test_check_follows_a_long_chain_of_calls_from_every_entry_point(directory):
    chain = "int f0() { return 1; }" + "".join(f"int f{n + 1}() {{ return f{n}() + 1; }}" for n in range(300))
    entries = "".join(f"[numthreads(1, 1, 1)] void {name}() {{ o[0] = f300(); }}" for name in ("one", "two"))
    (directory / "chain.slang").write_text(f"RWStructuredBuffer<int> o; {chain} {entries}")
    result = run_coopc("check", "chain.slang")
    assert (result.returncode, result.stderr) == (0, "")


def test_auto_is_the_device_of_the_target_environment():
    assert coopdsl.compile(VALID_SOURCE, device="auto", target_env="opencl").options.device.api == "opencl"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("bad.slang -o kept --reflect kept.json --depfile kept.d", 1, "did you mean `data`"),
        ("good.slang -o kept --entry absent", 1, "absent"),
        ("good.slang -o absent/out --reflect kept.json --depfile kept.d", 2, "cannot write"),
        ("good.slang -o kept --reflect absent/out", 2, "cannot write"),
        ("good.slang -o /dev/full --reflect kept.json", 2, "No space left"),
        ("good.slang -o . --reflect kept.json", 2, "it is a directory"),
        ("good.slang -o absent/", 2, "cannot write"),
        ("good.slang -o good.slang", 2, "overwrite"),
        ("-o bad.slang good.slang", 2, "overwrite"),
        ("includer.slang -o included.h", 2, "overwrite"),
        ("good.slang -o kept --reflect kept", 2, "same name"),
        ("good.slang ./good.slang", 2, "same name"),
        ("good.slang bad.slang -o kept", 2, "one input"),
        ("good.slang -o - --depfile kept.d", 2, "--depfile"),
        ("absent.slang", 2, "No such file"),
        (". -o kept", 2, "Is a directory"),
        ("", 2, "FILE"),
        ("biuld", 2, "coopc build"),
        ("good.slang --frobnicate", 2, "--frobnicate"),
        ("good.slang --devcie nvidia", 2, "did you mean `--device`"),
        ("good.slang -fvk-use-dx-layout", 2, "unknown option"),
        ("good.slang -entry a -entry b", 2, "one entry point"),
        ("--device nvidia check good.slang", 2, "comes before"),
        ("make good.slang", 2, "coopc FILE"),
        ("good.slang -D1x", 2, "macro"),
        ("good.slang --choice tile", 2, "NAME=N"),
        ("good.slang --device nvidai", 2, "did you mean `nvidia`"),
        ("good.slang --device kept.json", 2, "not a device profile"),
        ("good.slang --spirv-ext=+SPV_nothing", 2, "SPV_nothing"),
        ("good.slang --allow everything", 2, "everything"),
        ("good.slang --print-ir-after inline", 2, "the passes are all, inline_calls, "),
    ],
)
def test_a_failure_explains_itself_and_changes_no_file(directory, arguments, status, message):
    for name in ("kept", "kept.json", "kept.d"):
        (directory / name).write_text("earlier")
    (directory / "includer.slang").write_text('#include "included.h"\n')
    (directory / "included.h").write_text(VALID_SOURCE)
    before = read_files(directory)
    result = run_coopc(*arguments.split())
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert read_files(directory) == before


def test_a_failed_write_preserves_the_previous_output(directory):
    (directory / "good.spv").write_text("earlier")
    before = read_files(directory)
    source = CASES_DIRECTORY / "kernels" / "gemm_shared.slang"
    limited = ["sh", "-c", 'ulimit -f 1; exec "$@"', "sh", sys.executable, "-B", "-m", "coopdsl"]
    result = subprocess.run([*limited, source, "-o", "good.spv"], capture_output=True, text=True)
    assert (result.returncode, read_files(directory)) == (2, before)
    assert "File too large" in result.stderr


def test_an_output_is_written_through_a_link(directory):
    (directory / "link").symlink_to("target")
    assert run_coopc("good.slang", "-o", "link").returncode == 0
    assert (directory / "link").is_symlink()
    assert (directory / "target").read_bytes() == coopdsl.compile(VALID_SOURCE).spirv


def test_a_closed_pipe_ends_the_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*COMMAND, "good.slang", "-o", "-"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


def test_full_and_closed_standard_streams(directory):
    def run_in_shell(line):
        return subprocess.run(["sh", "-c", f'"$@" {line}', "sh", *COMMAND], capture_output=True, text=True)

    full = run_in_shell("good.slang -o - >/dev/full")
    assert (full.returncode, "No space left" in full.stderr) == (2, True)
    full = run_in_shell("explain >/dev/full")
    assert (full.returncode, full.stderr) == (2, "coopc: error[E0005]: No space left on device\n")
    assert run_in_shell("bad.slang 2>/dev/full").returncode == 1
    assert run_in_shell("bad.slang 2>&-").returncode == 1
    assert run_in_shell("good.slang <&- >&- 2>&-").returncode == 0
    assert (directory / "good.spv").read_bytes() == coopdsl.compile(VALID_SOURCE).spirv


@pytest.mark.parametrize(
    ("patch_target", "arguments", "expected_prefix"),
    [
        (
            "compiler.compilation.Compilation.run_front_end",
            "good.slang --diagnostics short",
            "good.slang: error[E0004]: internal error",
        ),
        ("compiler.compilation.Compilation.run_front_end", "check good.slang --diagnostics json", '{"version": 1'),
        ("cli.common.build_options", "good.slang", "coopc: error[E0004]: internal error (IndexError"),
    ],
)
def test_an_internal_error_is_a_message(monkeypatch, capsys, directory, patch_target, arguments, expected_prefix):
    monkeypatch.setattr(f"coopdsl.{patch_target}", lambda *_: [][0])
    assert main.main(arguments.split()) == 1
    assert capsys.readouterr().err.startswith(expected_prefix)
    assert not (directory / "good.spv").exists()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_while_writing_leaves_nothing(directory, signal_number):
    os.mkfifo("unread")  # opening it blocks, after the other output has been staged
    before = read_files(directory)
    with subprocess.Popen([*COMMAND, "good.slang", "--reflect", "unread"], stderr=subprocess.PIPE) as process:
        while read_files(directory) == before and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal_number)
        assert process.communicate()[1] == b""
    assert (process.returncode, read_files(directory)) == (128 + signal_number, before)


def test_diagnostic_formats():
    assert run_coopc("bad.slang", "--diagnostics=short").stderr.startswith("bad.slang:5:57: error[E0201]: cannot find")
    rendered = run_coopc("bad.slang").stderr
    assert "^^^^" in rendered
    assert "\x1b" not in rendered
    report = json.loads(run_coopc("bad.slang", "--diagnostics", "json").stderr)
    [parsed] = report["diagnostics"]
    assert (report["version"], parsed["line"], parsed["column"], parsed["end_column"], parsed["fix"]) == (
        1,
        5,
        57,
        61,
        "data",
    )
    documented = read_manual_page("reflection.md")
    assert [key for key in parsed if f"`{key}`" not in documented] == []
    usage_error = run_coopc("good.slang", "--diagnostics", "json", "--device", "nothing")
    assert json.loads(usage_error.stderr)["diagnostics"][0]["name"] == "bad-option"


def test_a_terminal_gets_colours():
    controller, terminal = pty.openpty()
    subprocess.run([*COMMAND, "bad.slang"], stderr=terminal, env=os.environ | {"TERM": "xterm", "NO_COLOR": ""})
    assert b"\x1b[1;31merror" in os.read(controller, 4096)
    os.close(controller)
    os.close(terminal)


def test_warnings_fail_only_with_werror(directory):
    (directory / "good.slang").write_text("#warning careful\n" + VALID_SOURCE)
    assert run_coopc("good.slang", "-Werror").returncode == 1
    assert main.main(["good.slang", "-warnings-as-errors", "all"]) == 1
    assert main.main(["check", "good.slang", "-Werror", "--allow", "W0107"]) == 0
    assert not (directory / "good.spv").exists()
    result = run_coopc("good.slang")
    assert (result.returncode, "careful" in result.stderr) == (0, True)


def test_a_missing_validator_is_named(directory):
    result = run_coopc("good.slang", "--validate", env=os.environ | {"PATH": str(directory)})
    assert (result.returncode, "SPIRV-Tools" in result.stderr) == (1, True)
    assert not (directory / "good.spv").exists()


def test_the_lowering_report_is_the_kernels():
    source = CASES_DIRECTORY / "kernels" / "gemm_simple.slang"
    lines = run_coopc(source, "--device", "generic", "--lowering-report").stdout.splitlines()
    assert lines == coopdsl.compile_file(source, device="generic").lowering


@pytest.mark.parametrize(
    "options",
    [
        "--print-ir-after inline_calls,structurise_breaks",
        "--print-ir-after structurise_breaks --print-ir-after inline_calls",
    ],
)
def test_print_ir_after_prints_the_named_passes_in_pipeline_order(directory, capsys, options):
    assert main.main(["good.slang", *options.split()]) == 0
    output, errors = capsys.readouterr()
    assert re.findall(r"(?m)^// IR after (\w+)", errors) == ["inline_calls", "structurise_breaks"]
    assert output == "" and "store" in errors
    assert (directory / "good.spv").read_bytes() == coopdsl.compile(VALID_SOURCE).spirv


def test_print_ir_after_all_omits_passes_that_change_nothing(capsys):
    source = CASES_DIRECTORY / "kernels" / "gemm_simple.slang"
    assert main.main([str(source), "--device", "generic", "--print-ir-after", "all"]) == 0
    pass_names = re.findall(r"(?m)^// IR after (.+)", capsys.readouterr().err)
    assert "lower_matrices" in pass_names and "legalise_for_opencl" not in pass_names
    assert not any("unchanged" in name for name in pass_names)


def test_version_and_help():
    assert run_coopc("--version").stdout == f"coopc {coopdsl.__version__}\n"
    manual = read_manual_page("command-line.md")
    options = re.findall(r"(?m)^  (--?[\w-]+)", run_coopc("--help").stdout)
    assert len(options) > 15
    assert [option for option in options if f"`{option}" not in manual] == []
    for subcommand in main.SUBCOMMANDS:
        assert run_coopc("help", subcommand).stdout.startswith(f"usage: coopc {subcommand}")


# Headers and depfiles


@pytest.mark.parametrize("name", ["plain", '9 lives */ "é\n#error', "_", "int"])
def test_a_header_compiles_whatever_the_names(directory, name):
    (directory / "good.slang").write_text(
        "struct Inner { float b; }; struct P { int first; Inner a; int a_b; };\n"
        "[[vk::push_constant]] ConstantBuffer<P> pc; namespace n { RWStructuredBuffer<int> data; }\n"
        "[numthreads(1, 1, 1)] void main() { n.data[0] = pc.a_b; }"
    )
    path = directory / f"{name.replace('/', '')}.h"
    assert run_coopc("good.slang", "--emit", "header", "-o", path).returncode == 0
    assert re.findall(r"PUSH_OFFSET_pc_a_b_? (\d+)", path.read_text()) == ["4", "8"]
    check = ["cc", "-std=c99", "-Werror", "-pedantic", "-fsyntax-only", "-xc", "-"]
    subprocess.run(check, input=path.read_bytes(), check=True)


def test_a_header_keeps_the_name_of_an_opencl_kernel(directory):
    (directory / "good.slang").write_text(VALID_SOURCE.replace("fill", "fülle"), encoding="utf-8")
    assert main.main(["good.slang", "--target-env", "opencl", "-o", "k.h"]) == 0
    assert '#define K_ENTRY_POINT "f\\303\\274lle"' in (directory / "k.h").read_text()


def set_newer_mtime(path, reference):
    later = reference.stat().st_mtime + 2
    os.utime(path, (later, later))


def test_ninja_parses_special_characters_in_a_depfile(directory):
    included = directory / "a b#c$d:é.slang"
    included.write_text(VALID_SOURCE)
    (directory / "top.slang").write_text(f'#include "{included.name}"\n')
    rule = f"rule coopc\n  command = '{sys.executable}' -m coopdsl $in -o $out --depfile out.d\n  depfile = out.d\n"
    (directory / "build.ninja").write_text(rule + "build my$ out.spv: coopc top.slang\n")

    def has_work():
        return "no work" not in subprocess.run(["ninja"], capture_output=True, text=True, check=True).stdout

    assert (has_work(), has_work()) == (True, False)
    set_newer_mtime(included, reference=directory / "my out.spv")
    assert has_work()


@pytest.mark.parametrize("name", ["a\nb: c.slang", "a;b.slang"])
def test_a_name_that_cannot_be_escaped_in_a_depfile_is_rejected(directory, name):
    (directory / name).write_text(VALID_SOURCE)
    result = run_coopc(name, "-o", "out.spv", "--depfile", "out.d")
    assert (result.returncode, "depfile" in result.stderr) == (2, True)
    assert not list(directory.glob("out.*"))


def test_a_depfile_lists_modules_and_the_profile(directory):
    shutil.copy(ROOT / "coopdsl" / "target" / "profiles" / "nvidia.json", directory)
    (directory / "helper.slang").write_text("int one() { return 1; }")
    (directory / "good.slang").write_text("import helper;\n" + VALID_SOURCE)
    assert run_coopc("good.slang", "--device", "nvidia.json", "--depfile", "-").stdout.replace("\\\n", "").split() == [
        *("good.spv:", "good.slang", "helper.slang", "nvidia.json", "good.slang:", "helper.slang:", "nvidia.json:")
    ]


def test_cmake_builds_and_rebuilds_the_example(directory):
    def run_tool(*command):
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    source = shutil.copytree(
        ROOT / "examples" / "cmake", directory / "my project", ignore=shutil.ignore_patterns("build")
    )
    run_tool(
        "cmake", "-S", source, "-B", "build", "-G", "Ninja", f"-DCMAKE_PROGRAM_PATH={os.path.dirname(sys.executable)}"
    )
    run_tool("cmake", "--build", "build")
    assert run_tool("build/host", "half.spv").startswith("workgroup 32, set 1, binding 2, factor at 4 of 8 bytes\n")
    expected = coopdsl.compile_file(source / "scale.slang", defines={"ELEMENT": "half"}, validate=True)
    assert (directory / "half.spv").read_bytes() == expected.spirv
    assert "no work to do" in run_tool("cmake", "--build", "build")
    included = source / "tile.slang"
    included.write_text(included.read_text().replace("32", "64"))
    set_newer_mtime(included, reference=directory / "build" / "host")
    run_tool("cmake", "--build", "build")
    assert run_tool("build/host").startswith("workgroup 64,")
