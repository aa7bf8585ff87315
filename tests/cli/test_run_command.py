"""`coopc run` and `coopc devices`."""

import json
import os

import ml_dtypes
import numpy as np
import pytest

from coopdsl.cli import results, run_kernel
from coopdsl.cli.formulas import evaluate_extents, evaluate_formula
from coopdsl.cli.main import main
from coopdsl.runtime.compare import compare_arguments
from coopdsl.target.profile import find_profile
from tests.support.compilation import CASES_DIRECTORY, run_coopc

GEMM = [str(CASES_DIRECTORY / "kernels" / "gemm_simple.slang"), "-DTM=8", "-DTN=8", "-DTK=8", "-DSUBGROUP=8"]
GEMM += "--subgroup-size 8 M=16 N=24 pc.K=32 alpha=2 beta=0 --groups N/TN,M/TM".split()
RANDOM = ["A=random:MxK", "B=random:K,N", "C=zeros:16x24"]
SCALE = """
StructuredBuffer<float> x; RWStructuredBuffer<float> y; RWStructuredBuffer<int> z;
[numthreads(4, 1, 1)] void main(uint i : SV_DispatchThreadID, uniform float2 by) { y[i] = x[i] * by.y; z[i] = i; }
"""


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COOPC_TRACEBACK", "1")
    (tmp_path / "scale.slang").write_text(SCALE)

    def invoke_command(*flags):
        status = main(["run", "--diagnostics", "short", *flags])
        return status, *capsys.readouterr()

    return invoke_command


@pytest.mark.parametrize("on", ["reference", "vulkan", "opencl"])
def test_files_in_and_out(run_command, on):
    random = np.random.default_rng(1)
    a, b = (random.standard_normal(shape).astype(np.float16) for shape in ((16, 32), (32, 24)))
    np.save("A.npy", np.asfortranarray(a))
    np.savez_compressed("rest.npz", B=b, C=np.ones((16, 24), np.float32))
    status, out, err = run_command(
        *GEMM, "A.npy", "rest.npz", "--on", on, "-o", "c.npy", "-o", "all.npz", "-o", "B=b.npy"
    )
    assert (status, out) == (0, ""), err
    np.testing.assert_allclose(np.load("c.npy"), 2 * a.astype(float) @ b.astype(float), atol=1e-3)
    assert np.load("all.npz").files == ["C"]
    np.testing.assert_array_equal(np.load("b.npy"), b)


def test_results_are_printed(run_command):
    flags = ["scale.slang", "x=range:4", "y=zeros:2x2", "z=ones:4", "by=0,1/2"]
    assert run_command(*flags) == (0, "y: float32[2, 2]\n[[0.  0.5]\n [1.  1.5]]\nz: int32[4]\n[0 1 2 3]\n", "")
    assert run_command(*flags, "--print", "x")[1] == "x: float32[4]\n[0. 1. 2. 3.]\n"


def test_listed_numbers(run_command):
    status, out, _ = run_command("scale.slang", "x=1,2,3,1/4", "y=[[0,0],[0,0]]", "z=0,0,0,0", "by=0,2", "--print", "y")
    assert (status, out) == (0, "y: float32[2, 2]\n[[2.  4. ]\n [6.  0.5]]\n")


def test_formulas_see_the_macros_of_the_source(run_command, tmp_path):
    (tmp_path / "sizes.h").write_text("#ifndef WIDTH\n#define WIDTH 9\n#endif\n#define ALL (WIDTH / 2 << 1)\n")
    (tmp_path / "k.slang").write_text('#include "sizes.h"' + SCALE)
    flags = ["k.slang", "x=ones:ALL", "y=zeros:1xALL", "z=zeros:ALL", "by=1,1", "--groups", "ALL/4", "--print", "z"]
    assert run_command(*flags)[1] == "z: int32[8]\n[0 1 2 3 4 5 6 7]\n"
    assert run_command(*flags, "-DWIDTH=5")[1] == "z: int32[4]\n[0 1 2 3]\n"


def test_atomics_enums_and_short_names(run_command, tmp_path):
    (tmp_path / "k.slang").write_text(
        "enum Step { One = 1, Ten = 10 }; struct P { RWStructuredBuffer<Atomic<int>> total; }; ParameterBlock<P> p;"
        "[numthreads(4, 1, 1)] void main(uniform Step step) { p.total[0].add(int(step)); }"
    )
    assert run_command("k.slang", "total=ones:1", "step=Ten", "--print", "total")[1] == "p.total: int32[1]\n[41]\n"
    assert "one of One, Ten, not `ten`" in run_command("k.slang", "total=ones:1", "step=ten")[2]


def test_auto_is_the_device_that_runs(run_command):
    status, out, _ = run_command(*GEMM, *RANDOM, "--compare", "--on", "opencl", "--device", "auto")
    assert status == 0 and "C: " in out


def test_compare_reports_a_fault_before_running_on_the_device(run_command, tmp_path):
    (tmp_path / "k.slang").write_text("[numthreads(1, 1, 1)] void main(uniform int* p) { p[0] = 1; }")
    status, _, err = run_command("k.slang", "p=null", "--compare", "--on", "opencl")
    assert status == 1 and err.startswith("k.slang:1:") and "crashed" not in err


def test_random_inputs_follow_the_seed(run_command):
    first, again, other = (run_command(*GEMM, *RANDOM, "--seed", seed)[1] for seed in "556")
    assert first == again != other


def test_random_structs(run_command):
    flags = [str(CASES_DIRECTORY / "kernels" / "q4_matmul.slang"), *GEMM[1:5], "M=16", "N=8", "K=64", "X=random:MxK"]
    status, out, _ = run_command(*flags, "W=random:N,K/32", "Y=zeros:MxN", "--compare", "-o", "W=w.npy")
    assert status == 0 and "Y: " in out
    assert np.load("w.npy")["codes"].shape == (8, 2, 4) and np.load("w.npy")["scale"].all()


def test_small_floats_round_trip_through_a_file(run_command, tmp_path):
    source = "RWStructuredBuffer<BFloat16> x; [numthreads(1, 1, 1)] void main() { x[0] = x[1]; }"
    (tmp_path / "k.slang").write_text(source)
    np.save("x.npy", np.array([1, 2.5], ml_dtypes.bfloat16))
    assert run_command("k.slang", "x.npy", "-o", "out.npy", "--print", "x") == (0, "x: bfloat16[2]\n[2.5 2.5]\n", "")
    assert np.load("out.npy").view(ml_dtypes.bfloat16).tolist() == [2.5, 2.5]


def test_compare_agrees(run_command):
    status, out, err = run_command(*GEMM, *RANDOM, "--compare", "--stats")
    assert status == 0 and "against the reference" in out and "differ" not in out
    assert " ms on llvmpipe" in err


def test_compare_shows_where_a_device_is_wrong(run_command, monkeypatch):
    original_run = run_kernel.Kernel.run

    def run_with_errors(kernel, arguments, groups, **options):
        result = original_run(kernel, arguments, groups, **options)
        if groups:
            arguments["C"][8:, 20:] += 1
            arguments["C"][15, 23] += 2
        return result

    monkeypatch.setattr(run_kernel.Kernel, "run", run_with_errors)
    status, out, _ = run_command(*GEMM, *RANDOM, "--compare")
    assert status == 1 and "C: 32 of 384 elements differ; largest error 3 at [15, 23]" in out
    assert [line[9:].find("####") for line in out.splitlines()[2:18]] == [-1] * 8 + [20] * 8


def test_differences():
    def count_mismatches(actual, expected, dtype):
        return compare_arguments({"x": np.array(actual, dtype)}, {"x": np.array(expected, dtype)})[0].mismatch_count

    assert count_mismatches([np.nan, np.inf, 1], [np.nan, np.inf, 1.00001], np.float32) == 0
    assert count_mismatches([np.nan, np.inf, 1, 1], [1, -np.inf, np.inf, 1.01], np.float32) == 4
    assert count_mismatches([2**62 + 1, -(2**63), 5], [2**62, 2**63 - 1, 5], np.int64) == 2
    assert count_mismatches([], [], np.float32) == 0
    long = compare_arguments({"x": np.arange(1000) == 999}, {"x": np.zeros(1000, bool)})[0]
    assert results.render_error_map(long)[-2] == "     960 " + "." * 19 + "#"


def test_a_fault_names_its_line_and_saves_nothing(run_command):
    status, _, err = run_command("scale.slang", "x=ones:3", "y=zeros:4", "z=zeros:4", "by=1,1", "-o", "out.npz")
    assert status == 1 and err.startswith("scale.slang:3:") and "E0505" in err
    assert not os.path.exists("out.npz")


def test_a_long_run_shows_progress_on_a_terminal(run_command, monkeypatch):
    monkeypatch.setattr(run_kernel, "_PROGRESS_DELAY_SECONDS", -1)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert "100%" in run_command(*GEMM, *RANDOM)[2]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("bye=1", "did you mean `by`?"),
        ("x=missing.npy", "cannot read `missing.npy`"),
        ("x=text.npy", "as a NumPy file"),
        ("text.npz", "as a NumPy file"),
        ("x=objects.npy", "as a NumPy file"),
        ("x=doubles.npy", "float32, not float64"),
        ("doubles.npy", "no argument `doubles` (from `doubles.npy`)"),
        ("x=4", "random:SHAPE"),
        ("z=1,2.5", "takes an integer"),
        ("x=[[1],[2,3]]", "takes a number"),
        ("x=random:4:float32", "write `random:4`"),
        ("x=random:N", "`N` has no value"),
        ("x=random:-1", "must be in [0, 2^48)"),
        ("x=zeros:99999999,99999999", "cannot allocate"),
        ("by=1", "2 values"),
        ("by=1,1/0", "division by zero"),
        ("by=__import__('os')", "not a number"),
        ("by[0]=1", "not an element or field of `by`"),
        ("stray", "not an input"),
        ("--groups 1,1,1,1", "one to three"),
        ("-o out.txt", ".npy or .npz"),
        ("-o out.npy", "-o NAME=out.npy"),
        ("-o nowhere/out.npz", "no directory"),
        ("--print q", "no array `q`"),
        ("--compare --on reference", "needs a device"),
    ],
)
def test_usage_errors(run_command, tmp_path, flags, message):
    for name in ("text.npy", "text.npz"):
        (tmp_path / name).write_text("1 2 3 4")
    np.save("objects.npy", np.zeros(4, object))
    np.save("doubles.npy", np.zeros(4))
    status, out, err = run_command("scale.slang", "x=ones:4", "y=zeros:4", "z=zeros:4", "by=1,1", *flags.split())
    assert (status, out) == (2, "") and message in err


def test_formulas():
    names = {"M": 100, "TM": "2*HALF", "HALF": "8u", "max_x": 3}
    assert evaluate_extents("M/TM,M//TM,max(1,2)", names) == [7, 6, 2]
    assert evaluate_extents("Mx4xTM", names) == [100, 4, 16]
    assert evaluate_extents("max_x", names) == [3]


@pytest.mark.parametrize("text", ["(M+15)/16", "(M+15)/T", "(M+T-1)/T", "(M+(T-1))/T", "(M+2*8-1)/(2*8)", "(M-1)/T+1"])
def test_a_size_that_is_rounded_up_as_in_c_is_not_rounded_again(text):
    sizes = [evaluate_extents(f"{text},2*({text})", {"M": size, "T": "16"}) for size in (1, 63, 64, 65)]
    assert sizes == [[1, 2], [4, 8], [4, 8], [5, 10]]
    assert evaluate_formula("(M+15)/16", {"M": 9}) == 1.5  # a constant's value is no size


def test_a_crash_of_the_vulkan_driver_is_an_error(tmp_path):
    (tmp_path / "null.slang").write_text("[numthreads(1, 1, 1)] void main(uniform int* p) { p[1] = 7; }")
    result = run_coopc(
        "run", "--no-check-bounds", tmp_path / "null.slang", "p=null", "--on", "vulkan", "--diagnostics", "short"
    )
    assert result.returncode == 1 and "error[E0604]: the driver crashed" in result.stderr


def test_the_grid_may_be_separate_words(run_command):
    status, _, _ = run_command(*"scale.slang --groups 2 1 1 x=ones:8 y=zeros:8 z=zeros:8 by=1,1 -o z=z.npy".split())
    assert status == 0 and np.load("z.npy").tolist() == list(range(8))


@pytest.mark.parametrize(
    ("on", "settings", "message"),
    [
        ("vulkan", {"COOPC_VULKAN_LOADER": "absent.so"}, "cannot load Vulkan"),
        ("vulkan", {"VK_DRIVER_FILES": "absent.json"}, "Vulkan has no device"),
        ("opencl", {"POCL_DEVICES": "none"}, "OpenCL has no device"),
    ],
)
def test_a_missing_driver(on, settings, message):
    result = run_coopc("run", *GEMM, *RANDOM, "--on", on, "--diagnostics", "short", env=os.environ | settings)
    assert result.returncode == 1 and "E0602" in result.stderr and message in result.stderr


def test_devices(capsys, tmp_path):
    assert main(["devices"]) == 0
    table = capsys.readouterr().out
    assert all(flags in table for flags in ("vulkan 0: ", "half > float: 8x8x8", "cooperativeMatrix", "opencl 0: "))
    assert main(["devices", "--profiles"]) == 0
    assert "16x8x16" in capsys.readouterr().out
    assert main(["devices", "--json", "-o", str(path := tmp_path / "mine.json")]) == 0
    assert json.loads(path.read_text())["subgroup_sizes"] == [8]
    assert set(find_profile(path).fragments) == set(find_profile("lavapipe").fragments)


@pytest.mark.parametrize(("text", "value"), [("1e-5f", 1e-5), ("2f", 2), ("0x1Fu", 31), ("0x1f", 31), ("3UL*.5h", 1.5)])
def test_formulas_take_the_suffixes_of_the_source(text, value):
    assert evaluate_formula(text, {}) == value


def test_a_profile_never_replaces_a_source(tmp_path):
    (source := tmp_path / "kernel.slang").write_text("precious")
    assert main(["devices", "--json", "-o", str(source)]) == 2
    assert source.read_text() == "precious"


def test_results_that_do_not_fit_on_the_disk_are_not_saved(run_command, tmp_path):
    (tmp_path / "full.npy").symlink_to("/dev/full")
    status, _, err = run_command(*"scale.slang x=ones:4 y=ones:4 z=ones:4 by=1,2 -o out.npz -o y=full.npy".split())
    assert status == 2 and "No space left" in err
    assert not (tmp_path / "out.npz").exists()
