"""The checks for undefined behaviour, against the programs in data/rules/ and data/cases/."""

import re

import numpy as np
import pytest

from coopdsl.compiler.compilation import Compilation
from coopdsl.target.options import Options
from tests.checks.rule_cases import build_program, collect_diagnostics, iterate_rule_cases
from tests.support.compilation import CASES_DIRECTORY, ROOT, compile_checked, expect_compile_errors


@pytest.mark.parametrize("source", list(iterate_rule_cases()))
def test_only_marked_lines_get_diagnostics(source):
    markers = [re.search(r"// (error|warning) (\S+)$", line) for line in source.splitlines()]
    expected = {(number, *marker.groups()) for number, marker in enumerate(markers, 1) if marker}
    for level in (0, 2):
        diagnostics = collect_diagnostics(source, optimize=level)
        assert {(d.line, d.severity, d.rule) for d in diagnostics} == expected, diagnostics


@pytest.mark.parametrize("path", sorted((CASES_DIRECTORY / "misuse").glob("*.slang")), ids=lambda path: path.stem)
def test_first_error_is_on_the_marked_line(path):
    marked = next(number for number, line in enumerate(path.read_text().splitlines(), 1) if "// ERROR" in line)
    first = expect_compile_errors(path)[0]
    assert (first.severity, first.line) == ("error", marked)


CORRECT_PROGRAMS = [
    *(
        path
        for directory in ("fixed", "kernels", "pitfalls")
        for path in sorted((CASES_DIRECTORY / directory).glob("*.slang"))
    ),
    *sorted((ROOT / "examples").rglob("*.slang")),
]


@pytest.mark.parametrize("path", CORRECT_PROGRAMS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_correct_programs_get_no_warnings(path):
    compilation = Compilation(str(path), Options())
    compilation.run_front_end(needs_entry=False)
    assert compilation.get_warnings() == []


@pytest.mark.parametrize("subgroup_size", [4, 8, 16, 64])
@pytest.mark.parametrize("path", sorted((CASES_DIRECTORY / "kernels").glob("*.slang")), ids=lambda path: path.stem)
def test_kernels_get_no_diagnostics_with_other_subgroup_sizes(path, subgroup_size):
    for declared in (None, subgroup_size):
        assert collect_diagnostics(path.read_text(), defines={"SUBGROUP": subgroup_size}, subgroup_size=declared) == []


def test_a_known_subgroup_size_turns_a_warning_into_an_error():
    source = build_program(32, "C(1).Store<ROWS>(result, t / 8 * 256, 16);")
    assert collect_diagnostics(source, subgroup_size=8) == []
    assert [(d.rule, d.severity) for d in collect_diagnostics(source)] == [("varying-operand", "warning")]
    for options in ({"subgroup_size": 32}, {"device": "nvidia"}):
        assert [(d.rule, d.severity) for d in collect_diagnostics(source, **options)] == [("varying-operand", "error")]


def test_labels_trace_divergence_from_its_source():
    source = build_program(32, "void wait() { SYNC; }\n--\nuint twice = t * 2;\nif (twice < 9)\n    wait();")
    (diagnostic,) = collect_diagnostics(source)
    labelled_text = [span[0].text[span[1] : span[2]] for span, _ in diagnostic.labels]
    assert labelled_text[1:] == ["t * 2", "twice < 9", "wait()"]
    assert diagnostic.labels[0][1] == "this value is non-uniform"


def test_allow_suppresses_one_rule_or_all():
    source = build_program(32, "if (t == 0) SYNC;\ns[256] = 0;")
    assert [d.rule for d in collect_diagnostics(source, allow=["divergent"])] == ["out-of-bounds"]
    assert collect_diagnostics(source, allow=["undefined"]) == []


def test_allow_on_a_call_applies_to_the_callee():
    source = build_program(32, 'void wait() { SYNC; }\n--\n[allow("divergent")] if (t == 0) wait();')
    assert collect_diagnostics(source) == []


@pytest.mark.parametrize("backend", ["reference", "vulkan"])
def test_uninitialised_variables_are_zero_if_the_rule_is_suppressed(backend):
    source = """
        using namespace linalg;
        RWStructuredBuffer<float> result;
        [numthreads(8, 1, 1)] void main(uint t : SV_GroupIndex)
        {
            CoopMat<float, MemoryScope.Subgroup, 8, 8, CoopMatMatrixUse.MatrixAccumulator> m;
            (m + 1.0).Store<CoopMatMatrixLayout.RowMajor>(result, 0, 8);
            for (uint iteration = 0; iteration < 2; iteration++)
            {
                float x, a[4];
                for (uint i = 0; i < 3 - 2 * iteration; i++) a[i] = 5;
                if (iteration == 0) x = 7;
                result[64 + 8 * iteration + t] = x + a[t % 4];
            }
        }"""
    result = np.full(80, np.nan, np.float32)
    compile_checked(source, allow=["uninitialised"]).run(
        {"result": result}, groups=(1, 1, 1), on=backend, subgroup_size=8
    )
    assert result.tolist() == [1] * 64 + [12, 12, 12, 7] * 2 + [5, 0, 0, 0] * 2


def test_exceeding_a_device_limit_is_an_error():
    large_arrays = "groupshared float big[12288], unused[9999];\n--\nbig[t] = 0; s[t] = 0;"
    assert collect_diagnostics(build_program(32, large_arrays)) == []
    (diagnostic,) = collect_diagnostics(build_program(32, large_arrays), device="nvidia")
    assert (diagnostic.rule, "50,176 bytes" in diagnostic.message) == ("shared-memory", True)
    assert (
        collect_diagnostics(build_program(32, "groupshared float big[12288];\n--\nbig[t] = 0;"), device="nvidia") == []
    )
    assert [d.rule for d in collect_diagnostics(build_program("64x32", ""), device="nvidia")] == ["workgroup-size"]


def test_a_note_gives_the_inputs_or_workgroup_of_the_counterexample():
    (diagnostic,) = collect_diagnostics(build_program(64, "if (id.x >= pc.n) return;\nSYNC;"))
    assert diagnostic.label == "invocation 0 executes this, but invocation 17 does not"
    assert diagnostic.notes == ["example inputs: `pc.n` is 17"]
    (diagnostic,) = collect_diagnostics(build_program(64, "if (group.y * 64 + t >= 1000) return;\nSYNC;"))
    assert diagnostic.notes == ["this happens in workgroup (0, 15, 0)"]


def test_a_fault_at_the_device_subgroup_size_is_an_error_once_the_size_is_specified():
    source = build_program(64, "groupshared float two[512];\n--\nC(1).Store<ROWS>(two, WaveGetWaveIndex() * 256, 16);")
    assert collect_diagnostics(source) == collect_diagnostics(source, device="nvidia") == []
    assert [d.severity for d in collect_diagnostics(source, device="lavapipe")] == ["warning"]
    assert [d.severity for d in collect_diagnostics(source, device="lavapipe", subgroup_size=8)] == ["error"]
