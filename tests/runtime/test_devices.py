"""The Vulkan and OpenCL back ends: lowering at run time, unsupported kernels, object lifetimes and threads."""

import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from coopdsl import RunError
from coopdsl.runtime import opencl, vulkan
from coopdsl.runtime.vulkan.device import Device
from coopdsl.target.profile import Profile, find_profile
from tests.support.compilation import CASES_DIRECTORY, ROOT, compile_checked

ADD = "RWStructuredBuffer<int> x; [numthreads(8, 1, 1)] void main(uint i : SV_DispatchThreadID, uniform int n) { x[i] += n; }"  # noqa: E501
POINTERS = (
    "[numthreads(8, 1, 1)] void main(uint i : SV_DispatchThreadID, uniform int* a, uniform int* b) { b[i] = -a[i]; }"
)
GEMM = CASES_DIRECTORY / "kernels" / "gemm_simple.slang"
NATIVE = {"TM": 8, "TN": 8, "TK": 8, "SUBGROUP": 8}
on_devices = pytest.mark.parametrize("on", ["vulkan", "opencl"])


def get_run_error(kernel, arguments, groups=1, on="vulkan", **options):
    with pytest.raises(RunError) as caught:
        kernel.run(arguments, groups, on, **options)
    return str(caught.value)


def make_gemm_arguments(m=32, n=48, k=64):
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape).astype(np.float16) for shape in ((m, k), (k, n)))
    constants = {"M": m, "N": n, "K": k, "alpha": 1, "beta": 0}
    return {"A": a, "B": b, "C": np.zeros((m, n), np.float32), "pc": constants}


def check_product(arguments):
    np.testing.assert_allclose(arguments["C"], arguments["A"].astype(float) @ arguments["B"].astype(float), atol=1e-3)


def test_the_lavapipe_profile_is_the_real_device():
    real, stored = Profile(vulkan.describe_device("llvmpipe")), find_profile("lavapipe")
    assert set(real.fragments) == set(stored.fragments)
    for key in ("subgroup_sizes", "shared_bytes", "max_invocations", "extensions", "features", "max_dimension"):
        assert getattr(real, key) == getattr(stored, key)


@on_devices
def test_a_kernel_is_lowered_for_the_device(on):
    arguments = make_gemm_arguments()
    result = compile_checked(GEMM, defines={"TM": 4, "TN": 12}).run(arguments, (4, 8), on)
    check_product(arguments)
    assert any("mat_muladd" in line for line in result.kernel.lowering)


def test_a_lowering_diagnostic_is_a_runtime_warning_at_the_caller(recwarn):
    source = GEMM.read_text().replace("half", "float")
    arguments = {name: np.float32(value) if name in "AB" else value for name, value in make_gemm_arguments().items()}
    kernel = compile_checked(source, defines=NATIVE)
    for _ in range(2):
        kernel.run(arguments, (6, 4), "vulkan")
    (warning,) = recwarn
    assert "does not use the matrix unit" in str(warning.message) and warning.filename == __file__
    check_product(arguments)


def test_a_named_device_is_kept_and_rejected_if_incompatible():
    kernel = compile_checked(GEMM, device="nvidia")
    assert "has subgroups of 8, not 32" in get_run_error(kernel, make_gemm_arguments())
    assert "SPV_KHR_cooperative_matrix, which the kernel needs" in get_run_error(
        kernel, make_gemm_arguments(), on="opencl"
    )


@pytest.mark.parametrize("on", ["reference", "opencl"])
def test_a_run_uses_the_files_as_they_were_compiled(on, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "step.h").write_text("#define STEP 3\n")
    (tmp_path / "k.slang").write_text('#include "step.h"\n' + ADD.replace("+= n", "+= STEP"))
    kernel = compile_checked(Path("k.slang"))
    (tmp_path / "step.h").unlink()
    monkeypatch.chdir(ROOT)
    x = np.zeros(8, np.int32)
    kernel.run({"x": x}, on=on)
    assert x.tolist() == [3] * 8


def test_unsupported_kernels_are_rejected():
    arguments = make_gemm_arguments()
    assert "has no matrix `CoopMat<" in get_run_error(compile_checked(GEMM, defines={"TM": 4}), arguments, fit=False)
    assert "full subgroups" in get_run_error(
        compile_checked(GEMM, defines=NATIVE | {"SUBGROUP": 12}), arguments, fit=False
    )
    with Device(vulkan.find_device(), features=[]) as featureless_device:
        assert "lacks cooperativeMatrix" in get_run_error(
            compile_checked(GEMM, defines=NATIVE), arguments, fit=False, device=featureless_device
        )
    x = {"x": np.zeros(8, np.int32), "n": 1}
    assert "subgroups of 8, not 16" in get_run_error(compile_checked(ADD), x, subgroup_size=16)
    assert "too many" in get_run_error(compile_checked(ADD), x, (1, 1 << 20))
    assert "compiled for opencl" in get_run_error(compile_checked(ADD, target_env="opencl"), x, fit=False)
    assert "descriptor sets" in get_run_error(compile_checked("[vk::binding(0, 500)]" + ADD), x)
    large = ADD.replace("int n", "int n[200]").replace("+= n", "+= n[i]")
    assert "800 bytes of push constants" in get_run_error(compile_checked(large), {**x, "n": [0] * 200})
    assert not x["x"].any()


@on_devices
def test_too_large_a_workgroup_is_refused(on):
    x = {"x": np.zeros(8, np.int32), "n": 1}
    assert "too large" in get_run_error(compile_checked(ADD.replace("(8, 1, 1)", "(128, 64, 1)")), x, on=on)
    body = "s[x[i]] = n; GroupMemoryBarrierWithGroupSync(); x[i] = s[n];"
    assert "shared memory" in get_run_error(
        compile_checked("groupshared int s[600000];" + ADD.replace("x[i] += n;", body)), x, on=on
    )


@pytest.mark.parametrize("backend", [vulkan, opencl])
def test_device_choice(backend, monkeypatch):
    first = backend.open_device()
    assert backend.open_device(0) is backend.open_device(first.name[:5].upper()) is backend.open_device(first) is first
    monkeypatch.setenv(f"COOPC_{backend.__name__.rpartition('.')[2].upper()}_DEVICE", "absent")
    with pytest.raises(RunError, match=r"device `absent`; this machine has 0: "):
        backend.open_device()


@on_devices
def test_repeats_follow_one_another_and_each_is_timed(on):
    x = np.zeros(16, np.int32)
    result = compile_checked(ADD).run({"x": x, "n": 2}, 2, on, repeat=5)
    assert x.tolist() == [10] * 16
    assert len(result.times) == 5 and result.seconds == sorted(result.times)[2]


@pytest.mark.parametrize("staged", [False, True])
def test_arrays_stay_on_the_device(staged):
    add, negate = compile_checked(ADD), compile_checked(POINTERS)
    with Device(vulkan.find_device(), staged=staged) as device:
        x, y = device.array(np.arange(16, dtype=np.int32).reshape(2, 8)), np.zeros(16, np.int32)
        add.run({"x": x, "n": 1}, 2, "vulkan", device=device)
        add.run({"x": x, "n": 10}, 2, "reference")
        add.run({"x": x, "n": 100}, 2, "vulkan")  # another device
        negate.run({"a": x, "b": y}, 2, "vulkan", device=device)
        np.testing.assert_array_equal(x.numpy(), np.arange(111, 127).reshape(2, 8))
        np.testing.assert_array_equal(y, -np.arange(111, 127))
        with pytest.raises(RunError, match=r"is int32 \(2, 8\)"):
            x.write(y)
    with pytest.raises(RunError, match="closed"):
        x.numpy()


def test_objects_are_reused_and_freed_with_their_owners():
    with Device(vulkan.find_device()) as device:
        live = device.context.live_objects
        kernel, x = compile_checked(ADD), np.zeros(8, np.int32)
        kernel.run({"x": x, "n": 1}, on="vulkan", device=device)
        after_one = set(live)
        kernel.run({"x": x, "n": 2}, on="vulkan", device=device)
        assert set(live) == after_one
        array = device.array(np.zeros(1000, np.int32))
        assert len(live) == len(after_one) + 1
        array.free()
        assert "freed" in get_run_error(kernel, {"x": array, "n": 1}, device=device)
        del kernel
        gc.collect()
        assert len(live) == len(after_one) - 1
    assert not live


@on_devices
def test_threads_share_a_device(on):
    kernel = compile_checked(ADD)

    def run_repeatedly(n):
        x = np.zeros(8 * n, np.int32)
        for _ in range(20):
            kernel.run({"x": x, "n": n}, n, on)
        return set(x.tolist())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run_repeatedly, range(1, 9))) == [{20 * n} for n in range(1, 9)]


@pytest.mark.parametrize("size", [None, 8])
def test_the_largest_workgroup_runs_on_vulkan(size):
    source = """RWStructuredBuffer<uint> x; groupshared uint sums[1024];
    [numthreads(1024, 1, 1)] void main(uint i : SV_GroupIndex)
    { sums[i] = WaveActiveSum(i); GroupMemoryBarrierWithGroupSync(); x[i] = sums[1023 - i]; }"""
    x = np.zeros(1024, np.uint32)
    compile_checked(source, subgroup_size=size).run({"x": x}, on="vulkan")
    np.testing.assert_array_equal(x, np.arange(1024).reshape(-1, 8).sum(1).repeat(8)[::-1])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_kernel_for_wider_subgroups_is_refused():
    waves = """RWStructuredBuffer<uint> x; groupshared uint sums[64 / 32];
    [numthreads(64, 1, 1)] void main(uint i : SV_GroupIndex)
    {
        let sum = WaveActiveSum(x[i]);
        if (WaveIsFirstLane()) sums[i / WaveGetLaneCount()] = sum;
        GroupMemoryBarrierWithGroupSync();
        x[i] = sums[0] + sums[1];
    }"""
    matrices = CASES_DIRECTORY / "kernels" / "gemm_shared.slang"
    sizes = {"pc": {"M": 64, "N": 64, "K": 64}}
    for source, arguments in (
        (waves, {"x": np.ones(64, np.uint32)}),
        (matrices, make_gemm_arguments(64, 64, 64) | sizes),
    ):
        with pytest.raises(RunError) as caught:
            compile_checked(source).run(arguments, on="vulkan")
        first = caught.value.diagnostics[0]
        assert first.rule == "out-of-bounds" and "subgroups of 8" in first.help


def test_opencl_runs_of_changing_sizes_keep_their_own_results():
    kernel = compile_checked(ADD)
    arrays = [np.arange(length, dtype=np.int32) for length in (8, 1 << 16, 24, 1 << 17)]
    for x in arrays:
        kernel.run({"x": x, "n": len(x)}, len(x) // 8, "opencl")
    for x in arrays:
        np.testing.assert_array_equal(x, np.arange(len(x)) + len(x))


def test_a_forked_process_opens_its_own_device():
    script = f"""
import multiprocessing, os, sys, numpy, coopdsl
from coopdsl.runtime import vulkan
kernel, inherited = coopdsl.compile({ADD!r}), vulkan.open_device()
def run_kernel(device):
    x = numpy.zeros(8, "i4")
    try:
        kernel.run(dict(x=x, n=3), on="vulkan", device=inherited if device else None)
    except coopdsl.RunError as error:
        return error.diagnostics[0].message
    return x.sum()
run_kernel(False)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(*pool.map(run_kernel, [False, True]), flush=True)
if not os.fork():
    sys.exit(int(run_kernel(False)))
print("status", os.waitstatus_to_exitcode(os.wait()[1]))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=100)
    assert result.stdout.startswith("24 ") and "before this process was forked" in result.stdout, result.stderr
    assert result.stdout.endswith("status 24\n")


def test_the_reflected_features_are_enough():
    kernel, arguments = compile_checked(GEMM, defines=NATIVE), make_gemm_arguments()
    with Device(vulkan.find_device(), features=kernel.reflection["features"]) as device:
        kernel.run(arguments, (6, 4), "vulkan", device=device, fit=False)
    check_product(arguments)


def run_with_validation_layers(*arguments):
    """The layers write to standard output, up to the process's end, when they list what was not freed."""
    settings = {"VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation", "VK_KHRONOS_VALIDATION_VALIDATE_SYNC": "true"}
    # conda-forge's layers need its C++ library, and NumPy would load the system's first.
    cpp_library = Path(os.environ.get("COOPC_VULKAN_LOADER", "")).parent / "libstdc++.so.6"
    settings |= {"LD_PRELOAD": str(cpp_library)} if cpp_library.exists() else {}
    result = subprocess.run(
        [sys.executable, *arguments], env=os.environ | settings, cwd=ROOT, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def test_the_validation_layers_find_nothing():
    misuse = "from coopdsl.runtime.vulkan import *; c = open_device().context; c.api.vkResetFences(c.handle, 0, None)"
    assert "VUID" in run_with_validation_layers("-c", misuse), "the layers are not active"
    files = [f"tests/runtime/test_{name}.py" for name in ("devices", "arguments", "kernels_on_vulkan")]
    files += ["tests/lowering/test_samples.py"]
    selection = "(vulkan or stay_on or reused or reflected) and not validation_layers and not threads"
    selection += " and (gemm_tensor or not kernels_on_drivers)"
    output = run_with_validation_layers("-m", "pytest", "-qs", "-p", "no:cacheprovider", "-k", selection, *files)
    assert "Validation" not in output and "VUID" not in output, output


def test_the_bindings_are_what_the_generator_writes():
    script = "import generate_vulkan_bindings as g; assert g.Generator().render_module().splitlines()[1:] == g.OUTPUT.read_text().splitlines()[1:]"  # noqa: E501
    assert subprocess.run([sys.executable, "-B", "-c", script], cwd=ROOT / "tools").returncode == 0


def test_a_crash_in_an_opencl_kernel_is_an_error_and_the_next_run_works():
    kernel, b = compile_checked(POINTERS), np.zeros(8, np.int32)
    assert "the driver crashed" in get_run_error(kernel, {"a": None, "b": b}, on="opencl", check_bounds=False)
    kernel.run({"a": np.ones(8, np.int32), "b": b}, on="opencl")
    assert b.tolist() == [-1] * 8


def test_opencl_prints(capsys):
    compile_checked('[numthreads(1, 1, 1)] void main(uniform int n) { printf("n is %d\\n", n); }').run(
        {"n": 7}, on="opencl"
    )
    assert capsys.readouterr().out == "n is 7\n"


def test_a_runtime_warning_of_a_reference_run_points_at_the_caller(recwarn):
    kernel = compile_checked(GEMM.read_text().replace("half", "float"), defines=NATIVE, device="lavapipe-khr")
    kernel.diagnostics.clear()  # so that the variant's warning is new
    kernel.module.subgroup_size = None  # so that `subgroup_size` compiles a variant
    arguments = {name: np.float32(value) if name in "AB" else value for name, value in make_gemm_arguments().items()}
    kernel.run(arguments, (6, 4), subgroup_size=8)
    assert [(warning.category, warning.filename) for warning in recwarn] == [(RuntimeWarning, __file__)]
