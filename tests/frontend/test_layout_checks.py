"""The constexpr layout checks: each error has the expected rule and line, and the corrected program compiles."""

# ruff: noqa: E501 (one kernel fragment to a line)

import pytest

from tests.support.compilation import compile_checked, expect_compile_errors

PREAMBLE = """using namespace linalg;
static const let S = MemoryScope.Subgroup; static const let W = MemoryScope.Workgroup;
static const let UA = CoopMatMatrixUse.MatrixA; static const let UB = CoopMatMatrixUse.MatrixB;
static const let UC = CoopMatMatrixUse.MatrixAccumulator; static const let ROWS = CoopMatMatrixLayout.RowMajor;
typealias A = CoopMat<half, S, 16, 8, UA>; typealias B = CoopMat<half, S, 8, 32, UB>; typealias C = CoopMat<float, S, 16, 32, UC>;
RWStructuredBuffer<half> X; RWStructuredBuffer<float> Y; uniform float* p; uniform int n; [vk::constant_id(0)] const int tuned = 16;
"""
LINE = PREAMBLE.count("\n") + 1
# The rule, then the program with `invalid|valid` between guillemets.
STATEMENTS = [
    ("matrix-scope", "CoopMat<half, «MemoryScope.Device|W», 16, 16, UA> m;"),
    ("matrix-scope", "CoopMat<half, «MemoryScope.Invocation|S», 16, 16, UA> m;"),
    ("matrix-shape", "CoopMat<half, S, «0|1», 16, UA> m;"),
    ("matrix-shape", "CoopMat<half, S, 16, «8 - 16|8 + 16», UA> m;"),
    ("matrix-shape", "CoopMat<half, S, 16, «1 << 20|1 << 7», UA> m;"),
    ("matrix-use", "CoopMat<half, S, 16, 16, CoopMatMatrixUse(«3|2»)> m;"),
    ("not-constant", "CoopMat<half, S, «n|16», 16, UA> m;"),
    ("not-constant", "CoopMat<half, S, «tuned|16», 16, UA> m;"),
    ("not-constant", "A.Load<CoopMatMatrixLayout(«n|1»)>(X, 0, 16);"),
    ("not-constant", "C.LoadCoherent<ROWS>(p, 0, 32, MemoryScope(«n|2»));"),
    ("matrix-component", "CoopMat<«bool|int», S, 16, 16, UA> m;"),
    ("matrix-component", "CoopMat<«half2|half», S, 16, 16, UA> m;"),
    ("matrix-component", "CoopMat<«A|half», S, 16, 16, UA> m;"),
    ("matrix-layout", "A.Load<CoopMatMatrixLayout(«7|1»)>(X, 0, 16);"),
    ("matrix-layout", "«C.Load<CoopMatMatrixLayout.Packed>(Y|B.Load<CoopMatMatrixLayout.Packed>(X», 0, 64);"),
    ("matrix-scope", "C(0).StoreCoherent<ROWS>(p, 0, 32, MemoryScope.«CrossDevice|Device»);"),
    ("muladd-use", "coopMatMulAdd(«B(0), A(0)|A(0), B(0)», C(0));"),
    ("muladd-use", "coopMatMulAdd(A(0), B(0), CoopMat<float, S, 16, 32, «UA|UC»>(0));"),
    ("matrix-scope", "coopMatMulAdd(A(0), CoopMat<half, «W|S», 8, 32, UB>(0), C(0));"),
    ("muladd-shape", "coopMatMulAdd(A(0), CoopMat<half, S, «16|8», 32, UB>(0), C(0));"),
    ("muladd-shape", "coopMatMulAdd(A(0), B(0), CoopMat<float, S, «32, 16|16, 32», UC>(0));"),
    ("muladd-components", "coopMatMulAdd<«int|half», false>(A(0), B(0), C(0));"),
    ("muladd-components", "coopMatMulAdd(CoopMat<«TFloat32|float», S, 16, 8, UA>(0), B(0), C(0));"),
    ("muladd-saturation", "coopMatMulAdd<float, «true|false»>(A(0), B(0), C(0));"),
    ("matrix-conversion", "let m = CoopMat<half, S, «32, 16|16, 32», UC>(C(0));"),
    ("matrix-conversion", "let m = CoopMat<half, «W|S», 16, 32, UC>(C(0));"),
    ("matrix-conversion", "let m = bit_cast<CoopMat<«half|uint», S, 16, 32, UC>>(C(0));"),
    ("matrix-use", "«A|C»(0).ReduceRow<8>(max);"),
    ("matrix-shape", "C(0).ReduceRow<«0|8»>(max);"),
    ("reduce-shape", "CoopMat<float, S, «15|16», 16, UC>(0).Reduce2x2(max);"),
    ("matrix-operands", "makeTuple(A(0), «B|A»(0)).MapElement((uint r, uint c, half x, half y) => x + y);"),
    ("bad-callback", "C(0).MapElement((uint r, uint c, float x) => «WaveActiveSum|abs»(x));"),
    ("bad-callback", "C(0).ReduceRow<32>((float x, float y) => { «GroupMemoryBarrierWithGroupSync();|» return x; });"),
    ("bad-callback", "let m = C(2); let e = m[0]; m.MapElement((uint r, uint c, float x) => x / «m[0]|e»);"),
    ("tensor-rank", "TensorLayout<«6|5»> t;"),
    ("tensor-rank", "TensorLayout<«0|1»> t;"),
    (
        "out-of-bounds",
        "C.Load(Y, 0, TensorLayout<2>().Dimension(16, 32), TensorView<«3, false, 0, 1, 2|2, false, 0, 1»>());",
    ),
    ("tensor-permutation", "TensorView<2, false, 1«|, 0»> v;"),
    ("tensor-permutation", "TensorView<3, false, 1, 0, «3|2»> v;"),
]
DECLARATIONS = [
    ("matrix-storage", "«groupshared|static» C tile;"),
    ("matrix-storage", "struct Holder { C tiles[2]; }; «groupshared|static» Holder holder;"),
    ("matrix-storage", "RWStructuredBuffer<«C|float»> tiles;"),
    ("matrix-storage", "struct Holder { «C|float» tile; }; ConstantBuffer<Holder> holder;"),
    ("matrix-storage", "uniform «C|float» tile;"),
    ("matrix-storage", "uniform «C|float»* tiles;"),
]
PROGRAMS = [
    *((rule, f"[numthreads(32, 1, 1)] void main() {{ {text} }}") for rule, text in STATEMENTS),
    *((rule, f"{text} [numthreads(32, 1, 1)] void main() {{}}") for rule, text in DECLARATIONS),
    ("matrix-storage", "[numthreads(32, 1, 1)] void main(uniform «C|float» value) {}"),
]


def create_variant(text, index):
    before, rest = text.split("«")
    alternatives, after = rest.split("»")
    return PREAMBLE + before + alternatives.split("|")[index] + after


@pytest.mark.parametrize(("rule", "text"), PROGRAMS)
def test_invalid_variant_is_rejected_and_valid_variant_compiles(rule, text):
    assert [
        (diagnostic.rule, diagnostic.line)
        for diagnostic in expect_compile_errors(create_variant(text, 0), allow=["discarded-result"])
    ] == [(rule, LINE)]
    assert compile_checked(create_variant(text, 1), allow=["undefined"]).spirv


def test_all_errors_are_reported_and_an_invalid_type_only_once():
    diagnostics = expect_compile_errors(
        PREAMBLE
        + """typealias Flat = CoopMat<half, S, 0, 8, UA>;
        [numthreads(32, 1, 1)] void main()
        {
            coopMatMulAdd(Flat(0), B(0), C(0)); Flat again;
            A(0).ReduceRow<8>(max);
        }""",
        allow=["discarded-result"],
    )
    assert [(diagnostic.rule, diagnostic.line - LINE) for diagnostic in diagnostics] == [
        ("matrix-shape", 0),
        ("matrix-use", 4),
    ]
