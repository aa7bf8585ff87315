"""bench/gpu.py at tiny sizes: its H100 table on the executor under the `nvidia` profile, and a row on lavapipe."""

import importlib
from types import SimpleNamespace

import pytest

import coopdsl
from coopdsl.runtime.vulkan import open_device
from coopdsl.target.profile import find_profile
from tests.support.compilation import ROOT


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    monkeypatch.setenv("PATH", "")  # no baselines
    return importlib.import_module("gpu")


def test_each_row_for_an_h100_compiles_and_is_correct(gpu, monkeypatch, capsys):
    run = coopdsl.Kernel.run

    def run_on_executor(kernel, arguments, groups, on, *, fit, device, repeat):
        run(kernel, arguments, groups, fit=fit)
        return SimpleNamespace(times=[1.0] * repeat)

    monkeypatch.setattr(coopdsl.Kernel, "run", run_on_executor)
    bench = gpu.Benchmark(SimpleNamespace(name="executor", profile=find_profile("nvidia")), small=False, repeat=1)
    gpu.run_benchmarks(bench, [(32, 32, 64)], [(1, 40)])
    out, err = capsys.readouterr()
    assert (bench.failure_count, err) == (0, "")
    assert all(f"{goal}: missed" in out for goal in (370, 300, 150, 140))


def test_a_row_is_timed_and_a_wrong_result_is_not(gpu, capsys):
    bench = gpu.Benchmark(open_device("llvmpipe"), small=True, repeat=1)
    bench.benchmark_sample("gemm_shared", (9, 33, 17))
    assert float(capsys.readouterr().out.split()[2]) > 0
    job = gpu.create_sample_job("gemm_shared", (9, 33, 17), bench.tile)._replace(groups=(1, 1, 1))
    kernel = coopdsl.compile_file(gpu.KERNELS / "gemm_shared.slang", defines=bench.macros)
    assert (bench.measure_rate(lambda: kernel, job), bench.failure_count) == ("wrong", 1)
