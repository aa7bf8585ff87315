"""Buffer layouts of `bool` and `row_major` fields. The expected offsets are from slangc 2026.14.1."""

import numpy as np
import pytest

from tests.support.compilation import compile_checked

BOOL_FIELDS = "bool a; uint8_t b; bool2 c; bool d[2]; uint16_t z;"


def compile_kernel(fields, layout, body=""):
    return compile_checked(f"""struct S {{ {fields} }}; RWStructuredBuffer<S, {layout}DataLayout> s;
        [numthreads(1, 1, 1)] void main() {{ {body} }}""")


@pytest.mark.parametrize(
    ("fields", "layout", "offsets", "stride"),
    [
        (BOOL_FIELDS, "C", [0, 1, 2, 4, 6], 8),
        (BOOL_FIELDS, "Scalar", [0, 4, 8, 16, 24], 28),
        ("row_major float3x2 m; row_major float3x2 list[2]; uint z;", "Std430", [0, 32, 96], 112),
    ],
)
def test_offsets_equal_slangc(fields, layout, offsets, stride):
    (binding,) = compile_kernel(fields, layout).reflection["bindings"]
    assert ([field["offset"] for field in binding["fields"]], binding["stride"]) == (offsets, stride)


@pytest.mark.parametrize("on", ["vulkan", "opencl", "reference"])
def test_c_layout_stores_bools_as_bytes(on):
    data = np.array([1, 7, 0, 2, 0, 1, 9, 0] + [5] * 8, np.uint8)
    compile_kernel(BOOL_FIELDS, "C", "S x = s[0]; x.a = !x.a; x.d[x.b - 7] = x.c.y; s[1] = x;").run({"s": data}, on=on)
    assert data[8:].tolist() == [0, 7, 0, 1, 1, 1, 9, 0]
