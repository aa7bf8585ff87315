"""A fault that the host or a subgroup size can avoid is a warning, and applying its help text removes it."""

import re

import numpy as np
import pytest

import coopdsl
from tests.checks.rule_cases import PRELUDE, build_program, collect_diagnostics, iterate_rule_cases
from tests.support.compilation import compile_checked, expect_compile_errors

REVERSAL = """
RWStructuredBuffer<float> data;
uniform uint count;
groupshared float staged[64];
[numthreads(64, 1, 1)]
void main(uint3 id : SV_DispatchThreadID, uint t : SV_GroupIndex)
{
    %s {
        staged[t] = data[i];
        GroupMemoryBarrierWithGroupSync();
        data[i] = staged[63 - t];
        GroupMemoryBarrierWithGroupSync();
    }
}"""
HOST_BOUNDS = [("uint i = id.x; if (i >= count) return;", 2), ("for (uint i = t; i < count; i += 64)", 1)]
CORPUS = [case.values[0] for case in iterate_rule_cases()]


@pytest.mark.parametrize("fit", [False, True])
@pytest.mark.parametrize(("header", "group_count"), HOST_BOUNDS)
def test_a_host_bound_warns_and_the_executor_faults_only_when_it_is_violated(header, group_count, fit):
    kernel = compile_checked(REVERSAL % header)
    (warning,) = kernel.diagnostics
    assert (warning.rule, warning.severity, warning.line) == ("divergent", "warning", 10)
    assert "`if (count % 64 != 0) return;`" in warning.help
    data = np.arange(128, dtype=np.float32)
    kernel.run({"data": data, "count": 128}, groups=group_count, on="reference", fit=fit)
    assert data.tolist() == [*range(63, -1, -1), *range(127, 63, -1)]
    with pytest.raises(coopdsl.RunError) as caught:
        kernel.run({"data": data, "count": 100}, groups=group_count, on="reference", fit=fit)
    assert [(d.rule, d.line) for d in caught.value.diagnostics] == [("divergent", 10)]


def apply_help(source, help_text):
    """Return `source` with the guard or attribute that `help_text` starts with, or None if it has neither."""
    entry = list(re.finditer(r"(MAIN\(\d+, \d+\)|\[numthreads\(\w+, \d.* void main\(.*\))\s*\{", source))[-1]
    suggestion = help_text.partition("; otherwise")[0]
    if guard := re.search(r"start the entry point with `(.*)`", suggestion):
        return source[: entry.end()] + guard[1] + source[entry.end() :]
    attribute = re.search(r"`(\[WaveSize\(\d+\)\])`", suggestion)
    return source[: entry.start()] + attribute[1] + source[entry.start() :] if attribute else None


def test_each_suggested_guard_and_subgroup_size_removes_its_warning():
    applied = []
    for source in CORPUS:
        for warning in collect_diagnostics(source) if "// warning" in source else ():
            if fixed := apply_help(source, warning.help):
                assert warning.line not in [d.line for d in collect_diagnostics(fixed)], fixed
                applied.append("WaveSize" in warning.help)
    assert min(applied.count(True), applied.count(False)) >= 20


@pytest.mark.parametrize(
    ("declarations", "bound", "expression"),
    [
        ("#define LIMIT pc.n", "LIMIT", "pc.n"),
        ("uint get_limit(Params all) { return all.m; }", "get_limit(pc)", "pc.m"),
        ("uniform int3 extent;", "extent.y", "extent.y"),
        ("uniform uint limits[2];", "limits[1]", "limits[1]"),
        ("cbuffer Sizes { uint padding; uint limit; };", "limit", "limit"),
    ],
)
def test_the_guard_uses_an_expression_that_is_valid_in_the_entry_point(declarations, bound, expression):
    source = build_program(32, f"{declarations}\n--\nif (id.x >= {bound}) return;\nSYNC;")
    (warning,) = collect_diagnostics(source)
    assert f"`if ({expression} % 32 != 0) return;`" in warning.help
    assert collect_diagnostics(apply_help(source, warning.help)) == []


def test_no_guard_is_suggested_where_a_multiple_does_not_help():
    (warning,) = collect_diagnostics(build_program(64, "if (id.x > pc.n) return;\nSYNC;"))
    assert warning.help.startswith('if the inputs exclude this case, put `[allow("divergent")]` before this statement')


def test_a_warning_about_the_subgroup_size_is_an_error_once_the_size_is_stated():
    source = build_program(32, "if (t < 16) C(1).Store<ROWS>(result, 0, 16);")
    severities = [[d.severity for d in collect_diagnostics(source, subgroup_size=size)] for size in (None, 16, 32)]
    assert severities == [["warning"], [], ["error"]]


def test_an_offset_that_varies_only_in_a_subgroup_that_the_host_may_exclude_is_no_error():
    source = build_program(64, "if (t >= pc.n) return;\nC(1).Store<ROWS>(result, t < 32 ? 0 : t * 256, 16);")
    diagnostics = {(d.rule, d.severity) for d in collect_diagnostics(source, subgroup_size=32)}
    assert diagnostics == {("divergent", "warning"), ("varying-operand", "warning")}


def test_subgroup_sizes_that_do_not_divide_the_workgroup_do_not_lower_severity():
    body = "if (t < 64) Wide(1).Store<ROWS>(result, WaveGetWaveIndex() * 1024, 32);"
    assert [d.severity for d in collect_diagnostics(build_program(64, body))] == ["warning"]
    assert [d.severity for d in collect_diagnostics(build_program("32x2", body))] == ["error"]


USER_NAMES = re.compile(
    r"\b(?:(?:uint\d?|int|float|half|bool|C|A|let|var|struct|typealias)|#define) ([A-Za-z]\w*)\b(?<!main)(?<!MAIN)"
)


@pytest.mark.parametrize("prefix", ["subgroup_wave_lanes_", "row_"])
def test_renaming_identifiers_and_macros_changes_no_diagnostic(prefix):
    def summarise_diagnostics(source):
        return [(d.line, d.severity, d.rule) for d in collect_diagnostics(source)]

    sources = [source for source in CORPUS if re.search(r"static const|#define|inout", source.removeprefix(PRELUDE))]
    assert len(sources) > 20
    for source in sources:
        names = sorted(set(USER_NAMES.findall(source)) - {"x", "y", "xy"})  # these are swizzles too
        renamed = re.sub(
            r"\b[A-Za-z]\w*", lambda m, names=names: f"{prefix}{names.index(m[0])}" if m[0] in names else m[0], source
        )
        assert summarise_diagnostics(renamed) == summarise_diagnostics(source), renamed


@pytest.mark.parametrize("divisor", ["kPlanes", "kTiles", "SUBGROUP", "kWarp", "8"])
def test_the_name_of_a_divisor_does_not_state_the_subgroup_size(divisor):
    declarations = "static const uint kPlanes = 8, kTiles = 8, kWarp = 8;\n#define SUBGROUP 8\n--\n"
    (warning,) = collect_diagnostics(
        build_program(32, f"{declarations}C(1).Store<ROWS>(result, t / {divisor} * 256, 16);")
    )
    assert (warning.rule, warning.severity) == ("varying-operand", "warning")
    assert "`[WaveSize(8)]`" in warning.help


def test_a_stated_subgroup_size_must_divide_the_workgroup_of_a_kernel_with_matrices():
    store = "Small(1).Store<ROWS>(result, 64 * WaveGetWaveIndex(), 8);"
    by_attribute = build_program(20, "[WaveSize(8)]\n--\n" + store)
    for diagnostics in (
        expect_compile_errors(by_attribute),
        expect_compile_errors(build_program("4x8", store), subgroup_size=8),
    ):
        assert [d.rule for d in diagnostics] == ["subgroup-size"]
    assert compile_checked(build_program(24, store), subgroup_size=8).diagnostics == []
    assert compile_checked(build_program(20, "result[t] = WaveActiveSum(1.0);"), subgroup_size=8).diagnostics == []
