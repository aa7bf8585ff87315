"""bench/rdna3.py, without its driver: the loop count on a small listing, and the kernels and their arguments."""

import importlib

import pytest

from coopdsl.runtime.arguments.binding import bind_arguments
from tests.support.compilation import ROOT

ASSEMBLY = """\
BB0:
\ts_mov_b32 s0, 0                          ; be800080
BB1:
\tv_wmma_f32_16x16x16_f16 v[0:7], v[8:15]  ; cc404000
BB2:
\tds_load_b128 v[8:11], v16                ; dbfc0000
\tv_wmma_f32_16x16x16_f16 v[0:7], v[8:15]  ; cc404000
\ts_cbranch_scc1 BB3                       ; bfa20001
\ts_branch BB2                             ; bfa0fffb
BB3:
\ts_cbranch_scc0 BB3                       ; bfa1ffff
\ts_cbranch_scc1 BB1                       ; bfa2fff7
\ts_endpgm                                 ; bfb00000
"""


@pytest.fixture
def rdna3(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    return importlib.import_module("rdna3")


def test_the_best_loop_has_the_fewest_instructions_per_multiply_add(rdna3):
    assert rdna3.find_best_loop(ASSEMBLY) == (7, 2)
    assert rdna3.find_best_loop(ASSEMBLY.replace("s_cbranch_scc1 BB1", "s_nop 0")) == (4, 1)
    assert rdna3.find_best_loop(ASSEMBLY.replace("v_wmma", "v_fma")) is None


def test_each_kernel_uses_fragments_and_accepts_its_arguments(rdna3):
    for source, arguments, _ in rdna3.KERNELS.values():
        kernel = rdna3.compile_kernel(source, {})
        with bind_arguments(kernel.module, arguments) as bound:
            assert kernel.binary.matrix_types and bound.workgroup_size == [128, 1, 1]
