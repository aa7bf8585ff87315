"""Each optimiser pass returns True exactly when it changes the printed IR."""

import pytest

from coopdsl.compiler import pass_registry, pass_runner
from coopdsl.ir.printer import print_module
from tests.support.compilation import CASES_DIRECTORY, compile_checked


@pytest.mark.parametrize("device", [None, "lavapipe", "generic"])
@pytest.mark.parametrize("name", ["gemm_tensor", "attention_nv2", "q4_matmul"])
def test_passes_report_their_changes(name, device, monkeypatch):
    run_pass, results = pass_runner.run_pass, set()

    def run_and_compare(pass_name, module, *arguments):
        before = print_module(module)
        changed = run_pass(pass_name, module, *arguments)
        if getattr(pass_registry, pass_name).__module__.startswith("coopdsl.optimiser."):
            assert changed == (print_module(module) != before), pass_name
            results.add(changed)
        return changed

    monkeypatch.setattr(pass_runner, "run_pass", run_and_compare)
    compile_checked(CASES_DIRECTORY / "kernels" / f"{name}.slang", device=device)
    assert results == {True, False}
