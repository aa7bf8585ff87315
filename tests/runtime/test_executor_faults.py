"""Each fault that the executor reports, and a valid run of the same kernel with a different uniform `n`."""

# ruff: noqa: E501  (a case reads best on one line)

import numpy as np
import pytest

import coopdsl
from tests.support.executor import (
    X,
    execute_source,
    expect_fault,
    get_source_line,
    make_arguments,
    make_source,
    run_body,
)

SYNC = "GroupMemoryBarrierWithGroupSync();"
WAVE_SYNC = "GroupMemoryBarrierWithWaveSync();"
TILE_OFFSET = "(g.x * 2 + WaveGetWaveIndex()) * 64"
SUBGROUP_OFFSET = "WaveGetWaveIndex() * 64"
DECLARATIONS = """groupshared uint counter; groupshared float grid[4][4], stages[2][64];
struct Pair { float a; float b; };
float fetch(uint index) { return X[index]; } // inner
"""

# With n = 1, the line marked `//!` faults and the message contains the text. With n = 0 the kernel is valid.
FAULTS = {
    "out-of-bounds": {
        "buffer read": ("Y[id.x] = X[id.x + 992 + n]; //!", "invocation (15, 0, 0) of workgroup (1, 0, 0) reads element 1024 of `X`, which has 1024"),
        "buffer write": ("Y[id.x + 224 + n] = 1; //!", "writes element 256 of `Y`, which has 256"),
        "wrapped index": ("Y[id.x] = X[i - n]; //!", "element 4294967295"),
        "negative index": ("Y[id.x] = X[int(i) - int(n)]; //!", "(0, 0, 0)"),
        "shared": (f"s[i + 240 + n] = 1; //!\n{SYNC} Y[id.x] = s[255];", "index 256 of `s`"),
        "inner array": (f"grid[i / 4][i % 4 + n] = 1; //!\n{SYNC} Y[id.x] = grid[0][1];", "index 4 of `grid`"),
        "local": ("float a[4] = {1, 2, 3, 4};\nY[id.x] = a[i % 4 + n]; //!", "index 4 of `a`, which has 4"),
        "vector": ("float4 v = X[i];\nY[id.x] = (v + 1)[i % 4 + n]; //!", "index 4"),
        "atomic": ("InterlockedAdd(U[255 + n], 1); //!", "element 256 of `U`"),
        "matrix load": (f"let m = M.Load<ROWS>(X, 960 + 4 * n, 8); //!\nm.Store<ROWS>(Y, {TILE_OFFSET}, 8);", "element 1024 of `X`"),
        "matrix store": (f"M(1).Store<ROWS>(Y, {TILE_OFFSET} + 4 * n, 8); //!", "element 256 of `Y`"),
        "matrix in a row": (f"M(1).Store<ROWS>(stages[WaveGetWaveIndex()], 4 * n * (i < 8 ? 1 : 0), 8); //!\n{SYNC} Y[id.x] = stages[0][63];", "element 64 of an inner array of `stages`"),
        "element index": (f"M m = M(1);\nm[7 + n] = 2; //!\nm.Store<ROWS>(Y, {TILE_OFFSET}, 8);", "index 8 of its share of `m`"),
        "tensor": (
            f"let l = TensorLayout<2>().Dimension(8, 8).Slice(0, 8, n, 8);\nlet m = M.Load(X, 0, l); //!\nm.Store<ROWS>(Y, {TILE_OFFSET}, 8);",
            "coordinate 8 in dimension 1",
        ),
    },
    "misaligned": {
        "pointer": (f"let m = M.Load<ROWS>(X, 4 + n, 8); //!\nm.Store<ROWS>(Y, {TILE_OFFSET}, 8);", "byte 20 of `X`"),
        "stride": (f"let m = M.Load<COLUMNS>(X, 0, 8 + n); //!\nm.Store<ROWS>(Y, {TILE_OFFSET}, 8);", "9, or 36 bytes"),
        "tensor": (f"M(1).Store(Y, {TILE_OFFSET} + n, TensorLayout<2>().Dimension(8, 8)); //!", "not a multiple of 16"),
    },
    "overlapping-rows": {"store": (f"M(1).Store<ROWS>(Y, {TILE_OFFSET}, 8 - 4 * n); //!", "16 bytes")},
    "uninitialised": {
        "shared": (f"s[i] = 1; {SYNC}\nfloat x = s[i + n]; //!\nY[id.x] = x * 2;", "invocation (15, 0, 0) of workgroup (0, 0, 0) reads element 16 of `s`"),
        "second workgroup": (f"if (g.x * n == 0) s[i] = 1; {SYNC}\nY[id.x] = s[i]; //!", "workgroup (1, 0, 0)"),
        "copied in shared": (f"if (n == 0) s[i] = 1;\ns[i + 16] = s[i]; //!\n{SYNC}\nY[id.x] = s[31 - i];", "element 15 of `s`"),
        "fragment": (
            f"for (uint k = i; k < 64 - n; k += 16) s[k] = 1; {SYNC}\nlet m = M.Load<ROWS>(s, 0, 8); //!\nm.Store<ROWS>(Y, {TILE_OFFSET}, 8);",
            "element 63 of `s`",
        ),
        "matrix": (f"M m; if (n == 0) m = M(1);\n(m + m).Store<ROWS>(Y, {TILE_OFFSET}, 8); //!", "`m`"),
        "part of a matrix": (f"M m; for (uint k = n; k < M.GetLength(); k++) m[k] = 1;\nm.Store<ROWS>(Y, {TILE_OFFSET}, 8); //!", "`m`"),
        "branch": ("float x; if (i >= n) x = 1;\nif (x > 0) Y[id.x] = 1; //!", "`x`"),
        "index": ("uint k; if (i >= n) k = 1;\nY[id.x] = X[k]; //!", "`k`"),
        "atomic": (f"if (i == 16 * n) counter = 0; {SYNC}\nInterlockedAdd(counter, 1); //!", "`counter`"),
        "in a callback": (
            f"if (i >= n) s[i] = 1; {SYNC}\nlet m = M(1).MapElement((uint r, uint c, float x) => x + s[r + c]); //!\nm.Store<ROWS>(Y, {TILE_OFFSET}, 8);",
            "of workgroup (0, 0, 0) reads element 0 of `s`",
        ),
        "inactive lane": ("if (i % 8 >= n)\nY[id.x] = WaveReadLaneAt(X[i], 0); //!", "lane 0, which is not running"),
    },
    "data-race": {
        "read after write": (f"s[i] = i; if (n == 0) {SYNC}\nY[id.x] = s[15 - i]; //!", "invocation (15, 0, 0) of workgroup (0, 0, 0) wrote it"),
        "write after read": (f"s[i] = i; {SYNC} Y[id.x] = s[15 - i]; if (n == 0) {SYNC}\ns[i] = 0; //!", "read it"),
        "one of many readers": (f"s[i] = i; {SYNC} Y[id.x] = s[15]; if (n == 0) {SYNC}\nif (i == 15) s[i] = 0; //!", "element 15"),
        "in the second workgroup": (f"s[i] = i; {SYNC} Y[id.x] = s[15 - i];\nif (g.x * n == 1) s[i] = 0; //!", "workgroup (1, 0, 0) read it"),
        "an earlier reader": (
            f"s[i] = 1; {SYNC} if (i == 3) Y[id.x] = s[0]; if (n == 0) {SYNC} for (uint k = 0; k < 3; k++) if (i == 0) Y[id.x] += s[k * n];"
            "\nif (i == 0) s[0] = 0; //!",
            "invocation (3, 0, 0)",
        ),
        "two writers": ("s[0] = 5 + i * n; //!\nY[id.x] = s[0];", "writes 5.0 to element 0 of `s`"),
        "two writes": ("if (i == 0) s[0] = 5;\nif (i == 1) s[0] = 5 + n; //!", "wrote 5.0 to it"),
        "reader among equal writers": ("if (i < 16 - n) s[0] = 5;\nY[id.x] = s[0]; //!", "invocation (15, 0, 0)"),
        "across subgroups": (f"s[i] = i; {WAVE_SYNC}\nY[id.x] = s[i ^ (1 + 7 * n)]; //!", "element 8"),
        "fence alone": (f"s[i] = i; GroupMemoryBarrier(); if (n == 0) {SYNC}\nY[id.x] = s[i ^ 1]; //!", "element 1"),
        "across workgroups": ("Y[i + 16 * g.x * (1 - n)] = g.x + 1; //!", "workgroup (1, 0, 0)"),
        "barrier across workgroups": ("U[id.x] = 1; AllMemoryBarrierWithGroupSync();\nY[id.x] = U[id.x ^ (1 + 15 * n)]; //!", "element 16 of `U`"),
        "wrong barrier": (f"U[id.x] = 1; {SYNC} if (n == 0) DeviceMemoryBarrierWithGroupSync();\nY[id.x] = U[id.x ^ 1]; //!", "`U`"),
        "atomic and plain": ("InterlockedAdd(U[0], 1);\nif (id.x == 31) U[1 - n] = 7; //!", "element 0 of `U`"),
        "the last atomic's own read": ("InterlockedAdd(U[g.x], 1);\nif (i == 15) Y[g.x] = U[g.x + 2 - 2 * n]; //!", "atomically updated it"),
        "matrix then own element": (f"M(1).Store<ROWS>(s, {SUBGROUP_OFFSET}, 8); if (n == 0) {WAVE_SYNC}\nif (i == 0) Y[id.x] = s[0]; //!", "subgroup 0 of"),
        "matrix then matrix": (
            f"M(1).Store<ROWS>(s, {SUBGROUP_OFFSET}, 8); if (n == 0) {WAVE_SYNC}\nlet m = M.Load<COLUMNS>(s, {SUBGROUP_OFFSET}, 8); //!\nm.Store<ROWS>(Y, {TILE_OFFSET}, 8);",
            "subgroup 0 of",
        ),
        "shared memory reused": (
            f"M(1).Store<ROWS>(s, {SUBGROUP_OFFSET}, 8); {WAVE_SYNC} M.Load<COLUMNS>(s, {SUBGROUP_OFFSET}, 8).Store<ROWS>(Y, {TILE_OFFSET}, 8);"
            f"if (n == 0) {WAVE_SYNC}\nM(2).Store<ROWS>(s, {SUBGROUP_OFFSET}, 8); //!",
            "read it",
        ),
        "two subgroups' tiles": (f"M(WaveGetWaveIndex()).Store<ROWS>(Y, {TILE_OFFSET} * (1 - n), 8); //!", "subgroup"),
    },
    "divergent": {
        "barrier": (f"if (i >= n)\n{SYNC} //!", "only 15 of the 16 invocations of workgroup (0, 0, 0)"),
        "after return": (f"if (i < 8 * n || g.x == 1) return;\n{SYNC} //!", "only 8 of the 16"),
        "in a loop": (f"for (uint k = 0; k < 2 + n * (i & 1); k++)\n{SYNC} //!", "this barrier"),
        "subgroup barrier": (f"if (i >= 8 + n)\n{WAVE_SYNC} //!", "only 7 of the 8 invocations of subgroup 1"),
        "matrix": (f"if (i >= 8 + n)\nM(1).Store<ROWS>(Y, {TILE_OFFSET}, 8); //!", "matrix operation"),
    },
    "varying-operand": {
        "offset": (f"let m = M.Load<ROWS>(X, 8 * i * n, 8); //!\nm.Store<ROWS>(Y, {TILE_OFFSET}, 8);", "32 in invocation (1, 0, 0)"),
        "stride": (f"let m = M.Load<ROWS>(X, 0, 8 + 8 * i * n); //!\nm.Store<ROWS>(Y, {TILE_OFFSET}, 8);", "the stride"),
        "scale": (f"let m = M.Load<ROWS>(X, 0, 8) * float(i * n); //!\nm.Store<ROWS>(Y, {TILE_OFFSET}, 8);", "it is 1.0"),
        "layout": (f"M(1).Store(Y, {TILE_OFFSET}, TensorLayout<2>().Dimension(8 + i * n, 8)); //!", "tensor layout"),
        "capture": (
            f"let k = i * n;\nlet m = M(1).MapElement((uint r, uint c, float x) => x + k + r); //!\nm.Store<ROWS>(Y, {TILE_OFFSET}, 8);",
            "captures",
        ),
    },
    "division-by-zero": {
        "quotient": ("U[id.x] = 7 / (i + 1 - n); //!", "invocation (0, 0, 0) of workgroup (0, 0, 0) computes 7 / 0"),
        "remainder": ("if (i != 3 + n)\nU[id.x] = -7 % (int(i) - 3); //!", "computes -7 % 0"),
        "matrix": (f"let m = Acc<uint, 8, 8>(n + 5) / Acc<uint, 8, 8>(1 - n); //!\nm.Store<ROWS>(U, {TILE_OFFSET}, 8);", "6 / 0"),
    },
    "loop-budget": {"endless": ("uint k = 0;\nwhile (k != 100 + n * (i / 15)) k += 2; //!\nU[id.x] = k;", "invocation (15, 0, 0)"),
        "stuck": ("for (uint k = 0; k < 100; k += 1 - n * (i / 15)) //!\nY[id.x] += X[k];", "invocation (15, 0, 0) of workgroup (0, 0, 0) never leaves"),
        "stuck behind a branch": (
            "uint k = 0, slow = 0;\nwhile (k < 1) { //!\nY[id.x] += 1; if (slow < 100 - n) slow++; if (slow == 100) k++; }", "never leaves"
        ),
        "on memory": ("\nwhile (U[id.x] < 150 + 100 * n) //!\nU[id.x] += 1;", "after 200 iterations"),
    },
}  # fmt: skip
CASES = [pytest.param(rule, *case, id=f"{rule}: {name}") for rule in FAULTS for name, case in FAULTS[rule].items()]
OPTIONS = {"declarations": DECLARATIONS, "groups": 2, "loop_budget": 200}


@pytest.mark.parametrize(("rule", "body", "expected_text"), CASES)
def test_fault_is_reported_only_for_the_faulty_input(rule, body, expected_text):
    diagnostic = expect_fault(body, 1, **OPTIONS)
    assert (diagnostic.rule, get_source_line(diagnostic.span)[-3:]) == (rule, "//!"), diagnostic
    assert expected_text in diagnostic.message
    assert run_body(body, 0, **OPTIONS, stats=True)["stats"]["workgroups"] == 2


@pytest.mark.parametrize(("rule", "body", "expected_text"), [case for case in CASES if case.values[0] != "loop-budget"])
def test_suppressed_fault_runs_to_completion(rule, body, expected_text):
    assert run_body(body, 1, **OPTIONS, allow=["undefined"], stats=True)["stats"]["workgroups"] == 2


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("float dead = X[5000 + n] + s[i] + 1 / n; Y[i] = 1;", 1),
        ("Pair p; p.a = 2; if (n == 1) p.b = 1; Pair q = p; Y[i] = q.a;", 2),
        ("float a[4]; a[n] = 3; float b[4] = a; Y[i] = b[n];", 3),
        ("s[i + 16] = s[i]; Y[i] = 4;", 4),
        ("float x = s[i]; Y[i] = n == 0 ? 5 : x;", 5),
        ("float x; if (n == 1) x = 1; Y[i] = n == 1 && x > 0 ? 0 : 6;", 6),
        (f"s[0] = 7; Y[i] = s[0]; {SYNC}", 7),
        (f"M(8).Store<ROWS>(s, 0, 8); {WAVE_SYNC} Y[i] = s[i];", 8),
        (f"M(3).Store<ROWS>(s, {SUBGROUP_OFFSET}, 8); {WAVE_SYNC} (M.Load<ROWS>(s, {SUBGROUP_OFFSET}, 8) * 3).Store<ROWS>(s, {SUBGROUP_OFFSET}, 8); {SYNC} Y[i] = s[i];", 9),
        (f"if (i < 8) Acc<float, 4, 4>(11).Store<ROWS>(grid[0], 0, 4); {SYNC} Y[i] = grid[i / 4][i % 4];", 11),
        ("if (i >= 1024 * n) Y[i] = 10; else Y[i] = X[i - 99] / n;", 10),
    ],
)  # fmt: skip
def test_no_false_positive(body, expected):
    np.testing.assert_array_equal(run_body(body, declarations=DECLARATIONS)["Y"][:16], expected)


def test_partly_initialised_struct_may_be_copied_out():
    pairs = np.ones((16, 2), np.float32)
    declarations = DECLARATIONS + "RWStructuredBuffer<Pair> P;"
    run_body("Pair p; p.a = 2; if (n == 1) p.b = 1; P[i] = p;", declarations=declarations, extra={"P": pairs})
    np.testing.assert_array_equal(pairs, [[2, 0]] * 16)


def test_fully_uninitialised_struct_may_not_be_copied_out():
    options = {"declarations": DECLARATIONS + "RWStructuredBuffer<Pair> P;", "extra": {"P": np.ones(32, np.float32)}}
    assert "(1, 0, 0)" in expect_fault("Pair p; if (i < n) p.b = 1; P[i] = p;", 1, **options).message


@pytest.mark.parametrize(
    ("declaration", "access", "name"),
    [
        ("StructuredBuffer<Block> B;", "B[0].codes[i + n]", "`B[].codes`"),
        ("uniform Block* B;", "B->codes[i + n]", "`codes`"),
        ("uniform float B[16];", "B[i + n]", "`B`"),
    ],
)
def test_index_past_an_inner_array(declaration, access, name):
    options = {"declarations": "struct Block { float codes[16]; float scale; };" + declaration}
    options["extra"] = {"B": X[: 16 + ("Block" in declaration)].copy()}
    assert f"index 16 of {name}, which has 16" in expect_fault(f"Y[i] = {access};", 1, **options).message
    np.testing.assert_array_equal(run_body(f"Y[i] = {access};", 0, **options)["Y"][:16], X[:16])


def test_last_workgroup_may_read_released_writes():
    body = """if (i == 0) { Y[g.x] = g.x; FENCE uint before; InterlockedAdd(U[0], 1, before);
        if (before == 3) { FENCE Y[4] = Y[0] + Y[1] + Y[2] + Y[3]; } }"""
    assert run_body(body.replace("FENCE", "DeviceMemoryBarrier();"), groups=4)["Y"][4] == 6
    assert expect_fault(body.replace("FENCE", ""), groups=4).rule == "data-race"


def test_workgroup_may_wait_for_an_earlier_one():
    body = "if (i == 0) { uint seen; do InterlockedAdd(U[0], 0, seen); while (seen != g.x); InterlockedAdd(U[0], 1); }"
    assert run_body(body, groups=5, loop_budget=10)["U"][0] == 5


@pytest.mark.parametrize(
    "body", ["U[id.x % (1 << 15)] = id.x;", "if (g.x == 0) Y[i] = U[i + 1]; if (id.x == 39999) U[1] = 1;"]
)
def test_race_between_batches_of_workgroups(body):
    assert expect_fault(body, groups=2500, extra={"U": np.zeros(1 << 15, np.uint32)}).rule == "data-race"


def test_race_between_aliased_buffers():
    data = np.zeros(256, np.float32)
    assert expect_fault("Y[i] = X[i + 1] + 1;", extra={"X": data, "Y": data}).rule == "data-race"
    np.testing.assert_array_equal(run_body("Y[i] = X[i] + 1;", extra={"X": data, "Y": data})["Y"][:16], 1)


def test_race_between_accesses_of_different_widths():
    body = "B.Store<uint>(4 * i, 1); B.Store<uint8_t>(4 * (i + n) + 1, uint8_t(2));"
    options = {"declarations": "RWByteAddressBuffer B;", "extra": {"B": np.zeros(32, np.uint32)}}
    assert expect_fault(body, 1, **options).rule == "data-race"
    assert run_body(body, 0, **options)["B"][3] == 0x201


def test_race_shows_both_accesses():
    diagnostic = expect_fault("s[i] = i; // first\nY[i] = s[i ^ 1]; // second")
    ((other, label),) = diagnostic.labels
    assert get_source_line(diagnostic.span).endswith("second") and get_source_line(other).endswith("first")
    assert "invocation (1, 0, 0)" in label and "invocation (0, 0, 0)" in diagnostic.label


def test_fault_shows_the_call_stack():
    diagnostic = expect_fault("Y[i] = fetch(i);\nY[i] += fetch(i + 1024); // outer", declarations=DECLARATIONS)
    assert [get_source_line(span)[-5:] for span in (diagnostic.span, *(span for span, _ in diagnostic.labels))] == [
        "inner",
        "outer",
    ]


@pytest.mark.parametrize(
    ("body", "rule", "expected_text"),
    [
        ("Y[i] = p[i + 1];", "out-of-bounds", "element 16 of `p`"),
        ("Y[i] = *(p - 1);", "out-of-bounds", "element -1 of `p`"),
        ("Y[i] = *(n == 0 ? nullptr : p);", "out-of-bounds", "null pointer"),
        ("Y[i] = *(float*)(uint64_t(p) + 2);", "misaligned", "byte 2"),
    ],
)
def test_bad_pointer(body, rule, expected_text):
    diagnostic = expect_fault(body, declarations="uniform float* p;", extra={"p": X[:16].copy()})
    assert diagnostic.rule == rule and expected_text in diagnostic.message


def test_fault_in_lowered_code_counts_declared_elements():
    source = make_source("Acc<float, 16, 16>.Load<ROWS>(X, n, 16).Store<ROWS>(Y, 0, 16);", threads=32)
    with pytest.raises(coopdsl.RunError, match="of `X`, which has 1024 elements"):
        coopdsl.compile(source, device="generic").run(make_arguments(800))


def test_partial_subgroup_cannot_hold_a_matrix():
    body = f"M(1).Store<ROWS>(Y, {SUBGROUP_OFFSET}, 8);"
    assert "not a multiple" in expect_fault(body, threads=12).notes[0]
    assert run_body(body, threads=16)["Y"][:128].all()


def test_loop_may_use_its_whole_budget():
    body = "for (uint k = 0; k < n; k++) U[i] += 1;"
    assert run_body(body, 50, loop_budget=50)["U"][0] == 50
    assert "after 50 iterations" in expect_fault(body, 51, loop_budget=50).message


def test_suppressed_reads_give_zero():
    result = run_body("Y[i] = 1 + s[i] + X[1024 + i]; Y[256 + i] = 5;", allow=["uninitialised", "out-of-bounds"])
    np.testing.assert_array_equal(result["Y"], [1] * 16 + [0] * 240)


def test_allow_attribute_suppresses_a_rule_only_in_its_statement():
    allowed = '[allow("out-of-bounds")] Y[i] = 1 + X[n + i];'
    arguments = make_arguments(2000)
    coopdsl.compile(make_source(allowed)).run(arguments, groups=(1, 1, 1))
    assert arguments["Y"][0] == 1
    with pytest.raises(coopdsl.RunError, match="element 2001"):
        coopdsl.compile(make_source(allowed + "Y[i] += X[n + 1];")).run(arguments, groups=(1, 1, 1))


def test_uninitialised_value_that_compiles_is_reported():
    source = make_source("M m; if (n == 0) m = M(1); m.Store<ROWS>(Y, 0, 8);", threads=32)
    coopdsl.compile(source).run(make_arguments(0))
    with pytest.raises(coopdsl.RunError, match="reads `m` before"):
        coopdsl.compile(source).run(make_arguments(1))
    arguments = make_arguments(1) | {"Y": np.ones(64, np.float32)}
    coopdsl.compile(source, allow=["undefined"]).run(arguments)
    assert not arguments["Y"].any()


@pytest.mark.parametrize("name", ["undefined", "divergent"])
def test_run_checks_rules_suppressed_at_compile_time(name):
    body = f"if (i < n) {SYNC} Y[i] = 1;"
    for kernel in (
        coopdsl.compile(make_source(body), allow=[name]),
        coopdsl.compile(make_source(f'[allow("{name}")] {body}')),
    ):
        kernel.run(make_arguments(16))
        with pytest.raises(coopdsl.RunError, match="only 5 of the 16"):
            kernel.run(make_arguments(5))
        kernel.run(make_arguments(5), allow=[name])


@pytest.mark.parametrize("options", [{"loop_budget": 0}, {"loop_budget": "many"}, {"subgroup_size": -1}])
def test_bad_option(options):
    with pytest.raises(coopdsl.RunError, match="positive integer"):
        execute_source(make_source("Y[i] = 1;"), make_arguments(0), **options)
