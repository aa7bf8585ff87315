"""Every form of argument, on every back end, and the errors for wrong ones."""

import array
import gc
import weakref
from collections import namedtuple
from dataclasses import make_dataclass
from functools import cache

import ml_dtypes
import numpy as np
import pytest

from coopdsl import RunError
from tests.support.compilation import compile_checked

on_every_backend = pytest.mark.parametrize("on", ["reference", "vulkan", "opencl"])


@cache
def compile_kernel(declarations, body, parameters="", threads="4"):
    entry = f"[numthreads({threads}, 1, 1)] void main(uint i : SV_DispatchThreadID{parameters})"
    return compile_checked(f"{declarations}\n{entry} {{ {body} }}")


def compile_scale_kernel():
    return compile_kernel(
        "StructuredBuffer<float> source; RWStructuredBuffer<float> target;",
        "target[i] = source[i] * by;",
        ", uniform float by",
    )


def generate_floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def get_run_error(kernel, arguments, groups=1, **options):
    with pytest.raises(RunError) as caught:
        kernel.run(arguments, groups, **options)
    (diagnostic,) = caught.value.diagnostics
    assert diagnostic.rule == "bad-argument"
    return f"{diagnostic.message} {diagnostic.help}"


@on_every_backend
@pytest.mark.parametrize(
    "storage", ["uniform U u;", "ConstantBuffer<U> u;", "[vk::push_constant] ConstantBuffer<U> u;"]
)
def test_uniforms_are_packed_for_their_layout(on, storage):
    types = "enum Mode { Off, On = 7 }; struct Inner { int16_t h; double d; };"
    types += "struct U { bool b; float3 v; Inner inner; int list[2]; Mode mode; float2x3 m; };"
    values = [
        "float(u.b)",
        "u.v.z",
        "u.inner.h",
        "float(u.inner.d)",
        "u.list[1]",
        "int(u.mode)",
        "u.m[0][2]",
        "u.m[1][0]",
    ]
    body = "".join(f"o[{index}] = {value};" for index, value in enumerate(values))
    o = np.zeros(8, np.float32)
    u = {"b": True, "v": np.array([1, 2, 3]), "inner": {"h": -5, "d": 0.25}, "list": [8, -9], "mode": "On"}
    u["m"] = [[10, 11, 12], [13, 14, 15]]
    compile_kernel(f"{types} {storage} RWStructuredBuffer<float> o;", body, threads="1").run({"u": u, "o": o}, on=on)
    assert o.tolist() == [1, 3, -5, 0.25, -9, 7, 12, 13]


@pytest.mark.parametrize(
    "arguments",
    [
        {"pc": (3, 0.5)},
        {"pc": namedtuple("P", "by count")(0.5, 3)},
        {"pc": make_dataclass("P", ["count", "by"])(3, 0.5)},
        {"pc": np.array((3, 0.5), [("count", "u4"), ("by", "f4")])},
        {"pc": np.array([3, 0x3F000000], np.uint32)},
        {"count": np.int64(3), "by": 0.5},
        {"pc.by": 0.5, "pc": {"count": 3}},
    ],
)
def test_the_forms_of_a_struct(arguments):
    program = compile_kernel(
        "cbuffer pc { uint count; float by; }; RWStructuredBuffer<float> o;",
        "o[i] = count * by;",
    )
    o = np.zeros(4, np.float32)
    program.run({**arguments, "o": o})
    assert o.tolist() == [1.5] * 4


def test_a_field_name_may_be_unqualified_only_if_unambiguous():
    program = compile_kernel(
        "struct P { int n; }; uniform P a; uniform P b; RWStructuredBuffer<int> o;", "o[i] = a.n + b.n;"
    )
    assert "could be `a.n` or `b.n`" in get_run_error(program, {"n": 1})
    assert "given twice" in get_run_error(program, {"a": {"n": 1}, "a.n": 2})
    assert "`b` is a struct of `n`; `o` is `RWStructuredBuffer<int>`" in get_run_error(program, {"a.n": 1})


def test_plain_arrays_for_structs():
    declarations = "struct S { float3 p; float q; float r; }; StructuredBuffer<S> s; RWStructuredBuffer<float> o;"
    program, o = compile_kernel(declarations, "o[i] = s[i].r;"), np.zeros(4, np.float32)
    for s in (generate_floats(4, 5), generate_floats(4, 8)):  # without the padding, and with it
        program.run({"s": s, "o": o})
        np.testing.assert_array_equal(o, s[:, 4])
    assert "has no float64" in get_run_error(program, {"s": np.zeros((4, 4)), "o": o})


@on_every_backend
def test_an_address_in_a_uint64(on):
    x, y = generate_floats(4), np.zeros(4, np.float32)
    program = compile_kernel(
        "", "((float*)y)[i] = ((float*)x)[i] + n;", ", uniform uint64_t x, uniform uint64_t y, uniform uint64_t n"
    )
    program.run({"x": x, "y": y, "n": np.array([2])}, on=on)
    np.testing.assert_array_equal(y, x + 2)


def test_other_libraries_arrays_change_in_place():
    class Tensor:
        def __init__(self, values):
            self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__

    source, target = generate_floats(4), array.array("f", [0] * 4)
    compile_scale_kernel().run({"source": Tensor(source), "target": target, "by": 2})
    np.testing.assert_array_equal(target, 2 * source)


@on_every_backend
def test_a_run_releases_its_arrays_without_garbage_collection(on):
    target = generate_floats(4)
    reference = weakref.ref(target)
    compile_scale_kernel().run({"source": generate_floats(4), "target": generate_floats(4), "by": 2}, on=on)
    gc.disable()
    try:
        compile_scale_kernel().run({"source": generate_floats(4), "target": target, "by": 2}, on=on)
        del target
        assert reference() is None
    finally:
        gc.enable()


@on_every_backend
def test_specialization_constants(on):
    declarations = "[vk::constant_id(3)] const int W = 2; [vk::constant_id(0)] const float F = 1.5;"
    declarations += "[vk::constant_id(9)] const bool B = false; RWStructuredBuffer<float> o;"
    program = compile_kernel(declarations, "o[i] = B ? -F : F;", threads="W")
    for arguments, expected in [({}, [1.5, 1.5, 0, 0]), ({"W": 3, "F": 4, "B": True}, [-4, -4, -4, 0])]:
        o = np.zeros(4, np.float32)
        program.run({"o": o, **arguments}, on=on)
        assert o.tolist() == expected


@on_every_backend
def test_pointers_as_parameters_and_inside_buffers(on):
    declarations = "struct Row { float* data; int step; }; StructuredBuffer<Row> rows; uniform float* bias;"
    body = "o[i] = rows[i % 2].data[i * rows[i % 2].step] + bias[i];"
    a, b, bias, o = generate_floats(4), generate_floats(8), generate_floats(5), np.zeros(4, np.float32)
    a.flags.writeable = False
    rows = [{"data": a, "step": 1}, {"data": b, "step": 2}]
    compile_kernel(declarations, body, ", uniform float* o").run({"rows": rows, "bias": bias, "o": o}, on=on)
    np.testing.assert_array_equal(o, np.array([a[0], b[2], a[2], b[6]]) + bias[:4])


@pytest.mark.parametrize("on", ["reference", "vulkan"])
def test_arrays_of_buffers_and_parameter_blocks(on):
    declarations = (
        "struct P { float k; StructuredBuffer<float> x; }; ParameterBlock<P> p; RWStructuredBuffer<float> o[2];"
    )
    program = compile_kernel(declarations, "o[0][i] = p.x[i] * p.k; o[1][i] = -p.x[i];")
    x = generate_floats(4)
    for arguments in ({"p": {"k": 2, "x": x}}, {"p.k": 2, "p.x": x}):
        o = np.zeros((2, 4), np.float32)
        program.run({**arguments, "o": o}, on=on)
        np.testing.assert_array_equal(o, [2 * x, -x])
    assert "a list of 2 arrays" in get_run_error(program, {"p": {"k": 2, "x": x}, "o": [x]})
    assert "`p.x`" in get_run_error(program, {"p": {"k": 2}, "o": o})


@on_every_backend
def test_strided_arrays_are_read_and_written_in_row_major_order(on):
    source, base_array = generate_floats(4, 6).T[::-2], np.zeros((4, 6), np.float32)
    compile_scale_kernel().run({"source": source, "target": base_array[:, ::2], "by": 2}, 3, on)
    np.testing.assert_array_equal(base_array[:, ::2].ravel(), 2 * source.ravel())
    assert not base_array[:, 1::2].any()


@on_every_backend
def test_one_array_bound_twice_and_overlapping_arrays(on):
    x = generate_floats(4)
    before = x.copy()
    compile_scale_kernel().run({"source": x, "target": x, "by": 3}, on=on)
    np.testing.assert_array_equal(x, 3 * before)
    both = compile_kernel("RWStructuredBuffer<int> a; RWStructuredBuffer<int> b;", "a[i] = 1; b[i + 4] = 2;")
    base_array = np.zeros(80, np.int32)
    both.run({"a": base_array[:72], "b": base_array[64:]}, on=on)
    assert np.flatnonzero(base_array).tolist() == [0, 1, 2, 3, 68, 69, 70, 71]


def test_interleaved_views_are_accepted_and_overlapping_ones_are_rejected():
    x = generate_floats(8)
    expected = 2 * x[::2]
    compile_scale_kernel().run({"source": x[::2], "target": x[1::2], "by": 2})
    np.testing.assert_array_equal(x[1::2], expected)
    assert "overlap" in get_run_error(compile_scale_kernel(), {"source": x[:4], "target": x[::2], "by": 2})
    sliding = np.lib.stride_tricks.as_strided(x, (2, 2), (4, 4))
    assert "overlap" in get_run_error(
        compile_scale_kernel(), {"source": generate_floats(4), "target": sliding, "by": 2}
    )


@on_every_backend
def test_padded_elements_are_repacked(on):
    declarations = "struct S { int8_t a; float3 v; }; RWStructuredBuffer<S> s; RWStructuredBuffer<float3> v;"
    program = compile_kernel(
        declarations + "RWStructuredBuffer<bool> b;", "s[i].v += v[i]; v[i] = s[i].a; b[i] = !b[i];"
    )
    s = np.zeros(4, [("a", "i1"), ("v", "f4", 3)])
    s["a"], s["v"] = [1, -2, 3, 4], 1
    v, b = generate_floats(4, 3), np.array([True, False, False, True])
    expected = v + 1
    program.run({"s": s, "v": v, "b": b}, on=on)
    np.testing.assert_array_equal(s["v"], expected)
    np.testing.assert_array_equal(v, np.repeat(s["a"][:, None], 3, 1))
    assert b.tolist() == [False, True, True, False]


@on_every_backend
def test_bools_take_one_byte_in_the_c_layout(on):
    declarations = "struct S { bool a; uint8_t b; bool2 c; }; RWStructuredBuffer<S, CDataLayout> s;"
    declarations += "StructuredBuffer<S, CDataLayout> listed; RWStructuredBuffer<bool, CDataLayout> flags;"
    program = compile_kernel(
        declarations, "s[i].c = bool2(s[i].a, listed[i].c.y); s[i].b += listed[i].b; flags[i] = !flags[i];"
    )
    s, flags = np.zeros(4, [("a", "?"), ("b", "u1"), ("c", "?", 2)]), np.array([True, False, False, True])
    s["a"], s["b"] = flags, 7
    program.run({"s": s, "listed": [(True, n, [False, n > 1]) for n in range(4)], "flags": flags}, on=on)
    assert s.view(np.uint8).tolist() == [1, 7, 1, 0, 0, 8, 0, 0, 0, 9, 0, 1, 1, 10, 1, 1]
    assert flags.tolist() == [False, True, True, False]


@on_every_backend
def test_raw_bytes_and_lengths(on):
    declarations = (
        "struct S { uint a; uint b; }; StructuredBuffer<S> s; ByteAddressBuffer r; RWStructuredBuffer<uint> o;"
    )
    program = compile_kernel(declarations, "uint n, step; s.GetDimensions(n, step); o[i] = s[i].b + r.Load(4 * i) + n;")
    o, words = bytearray(16), np.arange(10, dtype=np.uint32)
    program.run({"s": words.tobytes(), "r": words.view(np.float16), "o": o}, on=on)
    assert np.frombuffer(o, np.uint32).tolist() == [6, 9, 12, 15]


def test_small_floats_come_as_values_or_as_bits():
    program = compile_kernel("StructuredBuffer<BFloat16> x; RWStructuredBuffer<float> o;", "o[i] = float(x[i]);")
    x = generate_floats(4).astype(ml_dtypes.bfloat16)
    for arguments in (x, x.view(np.uint16), x.view("V2")):
        o = np.zeros(4, np.float32)
        program.run({"x": arguments, "o": o})
        np.testing.assert_array_equal(o, x.astype(np.float32))
    assert "bfloat16, not float16" in get_run_error(program, {"x": x.astype(np.float16), "o": o})


@on_every_backend
def test_unused_arguments_may_be_omitted(on):
    declarations = "uniform int spare; uniform int used; StructuredBuffer<int> idle; RWStructuredBuffer<int> o;"
    o = np.zeros(4, np.int32)
    compile_kernel(declarations, "o[i] = used;", ", uniform float* nowhere").run({"used": 5, "o": o}, on=on)
    assert o.tolist() == [5] * 4


@on_every_backend
def test_a_write_through_a_pointer_to_a_read_only_array_changes_nothing(on):
    frozen, other = np.zeros(4, np.int32), np.zeros(4, np.int32)
    frozen.flags.writeable = False
    program = compile_kernel("", "a[i] = 1; b[i] = 2;", ", uniform int* a, uniform int* b")
    assert "writes to `b`" in get_run_error(program, {"a": other, "b": frozen}, on=on)
    assert not frozen.any() and not other.any()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"sorce": 1}, "did you mean `source`?"),
        ({"zzz": 1}, "it takes `source`, `target`, `by`"),
        ({"by": ...}, "needs a value for `by`"),
        ({"source": ..., "target": ...}, "`source`, `target`"),
        ({"source": np.zeros(4)}, "array of float32, not float64"),
        ({"source": np.zeros(4, ">f4")}, "wrong order"),
        ({"source": np.zeros(4, object)}, "does not hold numbers"),
        ({"source": 3.0}, "takes a NumPy array, not a float"),
        ({"source": b"12345"}, "5 bytes"),
        ({"target": np.broadcast_to(np.float32(0), 4)}, "read-only"),
        ({"target": [0.0] * 4}, "read-only"),
        ({"by": "two"}, "takes a number"),
        ({"by": np.ones(2)}, "shape (2,)"),
        ({"by": 10**400}, "too large"),
    ],
)
def test_rejects_invalid_arguments(change, words):
    arguments = {"source": generate_floats(4), "target": generate_floats(4), "by": 1} | change
    assert words in get_run_error(
        compile_scale_kernel(), {name: value for name, value in arguments.items() if value is not ...}
    )


@pytest.mark.parametrize(
    ("pc", "words"),
    [
        ({"count": -1, "size": [1, 2]}, "from 0 to 4294967295, not -1"),
        ({"count": 1.5, "size": [1, 2]}, "takes an integer"),
        ({"count": float("nan"), "size": [1, 2]}, "not nan"),
        ({"count": 1, "size": [1, 2, 3]}, "`pc.size` is `int2`, so it takes 2 values, not 3"),
        ({"count": 1}, "needs a value for `size`"),
        ({"cont": 1, "size": [1, 2]}, "did you mean `count`?"),
        (7, "a dict of count, size"),
        (np.ones(4, np.float32), "a dict of count, size, not an array of float32"),
        ((1, [1, 2], 3), "a dict of count, size"),
        (b"1234", "of 16 bytes, and 4 were given"),
    ],
)
def test_rejects_invalid_constants(pc, words):
    declarations = "struct P { uint count; int2 size; }; [vk::push_constant] P pc; RWStructuredBuffer<int> o;"
    assert words in get_run_error(
        compile_kernel(declarations, "o[i] = pc.size.y;"), {"pc": pc, "o": np.zeros(4, np.int32)}
    )


@pytest.mark.parametrize("fields", [[("b", "f4"), ("a", "f4")], [("a", "f4"), ("b", "i4")], [("a", "f8"), ("b", "f8")]])
def test_a_struct_with_other_fields_is_refused(fields):
    program = compile_kernel("struct S { float a; float b; }; RWStructuredBuffer<S> s;", "s[i].a = s[i].b;")
    assert "float32 at 0, float32 at 4" in get_run_error(program, {"s": np.zeros(4, fields)})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"groups": (1, 2, 3, 4)}, "`groups`"),
        ({"groups": -1}, "`groups`"),
        ({"groups": (1.0,)}, "`groups`"),
        ({"on": "cuda"}, "reference, vulkan, opencl"),
        ({"stat": True}, "did you mean `stats`?"),
        ({"on": "vulkan", "repeat": 0}, "`repeat`"),
        ({"subgroup_size": 12}, "power of two"),
    ],
)
def test_rejects_invalid_options(options, words):
    assert words in get_run_error(
        compile_scale_kernel(), {"source": generate_floats(4), "target": generate_floats(4), "by": 1}, **options
    )


@on_every_backend
def test_no_groups_and_empty_arrays_do_nothing(on):
    target = np.ones(4, np.float32)
    compile_scale_kernel().run({"source": np.zeros(0, np.float32), "target": target, "by": 2}, 0, on)
    assert target.tolist() == [1] * 4
