"""The examples and the README's kernel against NumPy. COOPC_VULKAN_DEVICE selects the Vulkan device."""

import re
import runpy
import sys

import numpy as np
import pytest

import coopdsl
from coopdsl.api.options import resolve_profile
from coopdsl.ir.types import F16, F32
from tests.support.compilation import ROOT, compile_checked, run_coopc

EXAMPLES = ROOT / "examples"
NAMES = sorted(path.stem for path in EXAMPLES.glob("*.slang"))
# Without a device, the executor runs the program as written; with one, the lowered and optimised module.
TARGETS = [
    (None, "reference"),
    *((device, "reference") for device in ("auto", "amd-rdna3", "nvidia")),
    (None, "vulkan"),
]
on_every_target = pytest.mark.parametrize(("device", "on"), TARGETS)


@pytest.fixture(autouse=True)
def add_examples_to_path(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", ["example"])
    yield
    sys.modules.pop("checking", None)


@pytest.mark.parametrize("name", NAMES)
def test_compiles_without_diagnostics(name):
    assert compile_checked(EXAMPLES / f"{name}.slang").diagnostics == []


@on_every_target
@pytest.mark.parametrize("name", NAMES)
def test_script_matches_numpy(name, device, on, capsys, monkeypatch):
    compile_file = coopdsl.compile_file
    options = {"device": device, "optimize": 2, "validate": True}
    monkeypatch.setattr(coopdsl, "compile_file", lambda path, **keywords: compile_file(path, **keywords, **options))
    sys.argv.append(on)
    runpy.run_path(str(EXAMPLES / f"{name}.py"))
    assert "matches NumPy" in capsys.readouterr().out


@on_every_target
@pytest.mark.parametrize("size", [100, 128])
def test_readme_kernel_matches_numpy(size, device, on):
    source = re.search(r"(?s)```slang\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"))[1]
    a, b = np.random.default_rng(size).standard_normal((2, size, size)).astype(np.float16)
    c = np.full((size, size), np.nan, np.float32)
    compile_checked(source, device=device, optimize=2).run({"A": a, "B": b, "C": c, "n": size}, groups=(2, 2), on=on)
    np.testing.assert_allclose(c, a.astype(float) @ b.astype(float), atol=1e-3)


@on_every_target
def test_cmake_example_matches_numpy(device, on):
    data = np.random.default_rng(0).standard_normal((32, 48), np.float32)
    expected = 1.5 * data
    kernel = compile_checked(EXAMPLES / "cmake" / "scale.slang", device=device, optimize=2)
    kernel.run({"data": data, "pc": {"width": 48, "factor": 1.5}}, groups=(3, 2), on=on)
    np.testing.assert_array_equal(data, expected)


def test_the_first_example_needs_only_khr(tmp_path):
    output = tmp_path / "matmul.spv"
    result = run_coopc(EXAMPLES / "matmul.slang", "--spirv-ext=+SPV_KHR_cooperative_matrix", "--validate", "-o", output)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert output.stat().st_size


def test_khr_attention_runs_as_written_on_vulkan():
    from checking import compute_attention, create_random

    profile = resolve_profile("auto", None)
    tile = next(f.m for f in profile.fragments if f.m == f.n == f.k and (f.a, f.c) == (F16, F32))
    defines = {"TILE": tile, "SUBGROUP": profile.subgroup_sizes[0], "HEAD_SIZE": 16}
    kernel = compile_checked(EXAMPLES / "attention_khr.slang", defines=defines, spirv_ext="+SPV_KHR_cooperative_matrix")
    lowered = compile_checked(
        EXAMPLES / "attention_khr.slang", defines=defines, device=profile, spirv_ext="+SPV_KHR_cooperative_matrix"
    )
    assert lowered.reflection["matrices"] == kernel.reflection["matrices"]
    assert lowered.reflection["shared_bytes"] == kernel.reflection["shared_bytes"]
    q, k, v, o = (
        create_random(2, 11, 16),
        create_random(2, 19, 16),
        create_random(2, 19, 16),
        np.zeros((2, 11, 16), np.float32),
    )
    lowered.run(
        {"Q": q, "K": k, "V": v, "O": o, "queries": 11, "keys": 19, "scale": 0.3}, groups=(2, 2, 1), on="vulkan"
    )
    np.testing.assert_allclose(o, compute_attention(q, k, v, 0.3), atol=2e-3)
