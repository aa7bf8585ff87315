"""Small kernels on 8x8 matrices, which lavapipe supports natively, so they run without lowering."""

import numpy as np

from tests.support.compilation import compile_checked
from tests.support.numeric_types import DTYPES

MATRIX_PRELUDE = """
using namespace linalg;
static const let ROWS = CoopMatMatrixLayout.RowMajor;
static const let COLUMNS = CoopMatMatrixLayout.ColumnMajor;
static const let PACKED = CoopMatMatrixLayout.Packed;
typealias A<T : ICoopElement> = CoopMat<T, MemoryScope.Subgroup, 8, 8, CoopMatMatrixUse.MatrixA>;
typealias B<T : ICoopElement> = CoopMat<T, MemoryScope.Subgroup, 8, 8, CoopMatMatrixUse.MatrixB>;
typealias C<T : ICoopElement> = CoopMat<T, MemoryScope.Subgroup, 8, 8, CoopMatMatrixUse.MatrixAccumulator>;
"""


def make_random_tiles(type, count=2, low=-9, high=9, seed=0):
    """Return 8x8 matrices of integers, so that sums and products are exact."""
    return np.random.default_rng(seed).integers(low, high, (count, 8, 8)).astype(DTYPES[type])


def run_matrix_kernel(declarations, body, arguments, threads=8, **options):
    entry = f"[numthreads({threads}, 1, 1)] void main(uint i : SV_GroupIndex) {{ {body} }}"
    kernel = compile_checked(MATRIX_PRELUDE + declarations + entry, **options)
    kernel.run(arguments, groups=(1, 1, 1), on="vulkan", fit=False)
    return kernel


def evaluate_expressions(expressions, type, inputs, kind="C", result=None, declarations="", **options):
    """Return the value of each expression, which may use the matrices x and y, of type M, and the scalar s = 3."""
    result = result or type
    declarations = f"""typedef {type} T; typedef {kind}<T> M;
        StructuredBuffer<T> X; RWStructuredBuffer<{result}> R; uniform int three; {declarations}"""
    body = "let x = M.Load<ROWS>(X, 0, 8); let y = M.Load<ROWS>(X, 64, 8); let s = T(three);\n"
    for index, text in enumerate(expressions):
        *statements, value = text.split(";;")
        body += (
            f"{{ {''.join(f'{statement};' for statement in statements)} ({value}).Store<ROWS>(R, {64 * index}, 8); }}\n"
        )
    results = np.zeros((len(expressions), 8, 8), DTYPES[result])
    run_matrix_kernel(declarations, body, {"X": inputs, "R": results, "three": 3}, **options)
    return dict(zip(expressions, results, strict=True))


def check_expressions(expected_by_expression, *arguments, tolerance=0, **keywords):
    for text, actual in evaluate_expressions(list(expected_by_expression), *arguments, **keywords).items():
        expected = np.broadcast_to(expected_by_expression[text], (8, 8)).astype(actual.dtype)
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), tolerance, tolerance, err_msg=text)
