"""A run reads each argument as it was given or refuses it, and saving its results loses no input."""

import os
import zipfile
from collections import namedtuple
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from coopdsl import RunError
from coopdsl.api.kernel import Kernel
from coopdsl.cli.main import main
from tests.support.compilation import compile_checked

NESTED = "struct Inner { float low; float high; }; struct S { Inner first; Inner second; float2 v; };"
INNER, SWAPPED = [("low", "f4"), ("high", "f4")], [("high", "f4"), ("low", "f4")]


@cache
def build_reader(declarations, expression):
    return compile_checked(
        f"{declarations} RWStructuredBuffer<float> o; [numthreads(1,1,1)] void main() {{ o[0] = {expression}; }}"
    )


def read_value(declarations, expression, **arguments):
    output = np.zeros(1, np.float32)
    build_reader(declarations, expression).run({"o": output, **arguments})
    return output[0]


@pytest.mark.parametrize(
    ("declaration", "expression", "value"),
    [
        ("uniform half u;", "u", 70000),
        ("uniform half u;", "u", np.float32(-65520)),
        ("uniform float u;", "u", 1e39),
        ("uniform half2 u;", "u.y", np.array([1, 7e4])),
        ("uniform half2x2 u;", "u[0][0]", [[1, 2], [3, 7e4]]),
        ("struct P { half h[2]; }; [vk::push_constant] P u;", "u.h[0]", {"h": [1, 7e4]}),
        ("[vk::constant_id(0)] const float u = 1;", "u", -1e39),
        ("StructuredBuffer<half> u;", "u[0]", [7e4]),
        ("StructuredBuffer<BFloat16> u;", "float(u[0])", [3.4e38]),
        ("StructuredBuffer<FloatE4M3> u;", "float(u[0])", [500]),
        ("StructuredBuffer<FloatE4M3> u;", "float(u[0])", [np.inf]),
        ("StructuredBuffer<FloatE5M2> u;", "float(u[0])", [7e4]),
    ],
)
def test_a_float_that_overflows_is_refused(declaration, expression, value):
    with pytest.raises(RunError, match=r"`u.*too large"):
        read_value(declaration, expression, u=value)


def test_a_float_that_rounds_to_zero_is_refused():
    with pytest.raises(RunError, match="1e-12 is too small"):
        read_value("uniform half u;", "u", u=1e-12)


@pytest.mark.parametrize("value", [65519, 0.1, 6e-8, -0.0, -np.inf, np.nan])
def test_other_floats_are_rounded(value):
    np.testing.assert_equal(read_value("uniform half u;", "u", u=value), np.float32(np.float16(value)))


def make_record(fields):
    return np.arange(6, dtype=np.float32).view(fields)


def flatten_fields(names):
    return [(name, "f4") for name in names.split()]


@pytest.mark.parametrize("declaration", ["StructuredBuffer<S> s;", "uniform S s[1];"])
@pytest.mark.parametrize(
    "fields",
    [
        [("first", INNER), ("second", SWAPPED), ("v", "f4", 2)],
        [("both", SWAPPED, 2), ("v", "f4", 2)],
        [("second", INNER), ("other", INNER), ("v", "f4", 2)],
        [("Second", INNER), ("First", INNER), ("v", "f4", 2)],
        [("first", INNER), ("second", INNER), ("v", flatten_fields("y x"))],
        flatten_fields("first_high first_low second_low second_high v_x v_y"),
    ],
)
def test_a_field_in_the_position_of_another_is_refused(declaration, fields):
    with pytest.raises(RunError, match="is in the position of"):
        read_value(NESTED + declaration, "s[0].second.low", s=make_record(fields))


@pytest.mark.parametrize(
    "fields",
    [
        [("first", INNER), ("second", INNER), ("v", "f4", 2)],
        [("first", "f4", 2), ("second", "f4", 2), ("v", flatten_fields("x y"))],
        flatten_fields("first_low first_high second_low second_high v_x v_y"),
        "f4,f4,f4,f4,f4,f4",
    ],
)
def test_fields_in_order_are_read(fields):
    assert read_value(NESTED + "StructuredBuffer<S> s;", "s[0].second.low", s=make_record(fields)) == 2


def test_explicit_padding_is_checked_too():
    declarations = "struct Inner { float low; float high; }; struct S { float a; float3 v; Inner inner; };"
    declarations += "StructuredBuffer<S> s;"

    def make_padded(inner):
        fields = [("a", "f4"), ("pad_a", "V12"), ("v", "f4", 3), ("inner", inner), ("end", "u4", 3)]
        return np.arange(12, dtype=np.float32).view(fields)

    assert read_value(declarations, "s[0].inner.high", s=make_padded(INNER)) == 8
    with pytest.raises(RunError, match=r"`inner.high` is in the position of `inner.low`"):
        read_value(declarations, "s[0].inner.high", s=make_padded(SWAPPED))
    with pytest.raises(RunError, match="fields differ"):
        read_value(declarations, "s[0].inner.high", s=make_padded(INNER)[["a", "v"]])


def test_an_integer_field_is_not_truncated():
    record = np.array([(2**32 + 1, 0)], [("n", "u8"), ("d", "f8")])
    with pytest.raises(RunError, match="fields differ"):
        read_value("struct S { uint n; double d; }; StructuredBuffer<S> s;", "s[0].n", s=record)


def test_a_named_tuple_for_a_vector_is_checked():
    assert read_value("uniform float2 u;", "u.y", u=namedtuple("V", "x y")(1, 2)) == 2
    with pytest.raises(RunError, match="`y` is in the position of `x`"):
        read_value("uniform float2 u;", "u.y", u=namedtuple("V", "y x")(1, 2))


SCALE = """
struct P { uint n; };
uniform P a; uniform P b; uniform double d; uniform uint64_t big;
StructuredBuffer<half> x; RWStructuredBuffer<float> y;
[numthreads(4, 1, 1)] void main(uint i : SV_DispatchThreadID, uniform float by) { y[i] = x[i] * by; }
"""
X = np.arange(4, dtype=np.float16)


@pytest.fixture
def run_scale(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("k.slang").write_text(SCALE)
    np.savez_compressed("data.npz", x=X, y=np.zeros(4, np.float32), by=2)
    np.save("x.npy", X)
    return lambda words: (main(["run", "k.slang", "--diagnostics", "short", *words.split()]), *capsys.readouterr())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("x=1,2,3,70000", "too large"),
        ("x=range:70000", "the largest `half` is 65504"),
        ("d=1e400", "outside the range"),
        ("d=1e-400", "outside the range"),
        ("d=1e200*1e200", "outside the range"),
        ("x=bfloat16.npy", "takes an array of float16"),
        ("a.n=4 b.n=8 y=zeros:n", "`n` is ambiguous"),
    ],
)
def test_the_command_refuses_a_value_that_it_would_misread(run_scale, words, message):
    np.save("bfloat16.npy", np.zeros(4, "V2"))
    status, _, errors = run_scale(f"data.npz {words}")
    assert status == 2 and message in errors


def test_a_formula_divides_large_integers_exactly(run_scale):
    assert "[0. 1. 2. 3.]" in run_scale("data.npz by=(18014398509481986/2)%2")[1]


@pytest.mark.parametrize(
    "words",
    [
        "data.npz -o data.npz",
        "data.npz -o y=./data.npz",
        "data.npz -o link.npz",
        "x=data.npz y=zeros:4 by=2 -o data.npz",
    ],
)
def test_saving_to_an_input_archive_keeps_its_other_arrays(run_scale, words):
    os.symlink("data.npz", "link.npz")
    os.chmod("data.npz", 0o600)
    assert run_scale(words) == (0, "", "")
    with np.load("data.npz") as saved:
        assert {name: saved[name].tolist() for name in saved} == {"x": [0, 1, 2, 3], "y": [0, 2, 4, 6], "by": 2}
    with zipfile.ZipFile("data.npz") as archive:
        assert [info.compress_type for info in archive.infolist()] == [zipfile.ZIP_DEFLATED] * 3
    assert os.stat("data.npz").st_mode & 0o777 == 0o600


def test_a_result_replaces_the_member_that_it_was_read_from(run_scale):
    np.savez("one.npz", np.zeros(4, np.float32))
    assert run_scale("x.npy y=one.npz by=2 -o one.npz")[0] == 0
    with np.load("one.npz") as saved:
        assert {name: saved[name].tolist() for name in saved} == {"arr_0": [0, 2, 4, 6]}


@pytest.mark.parametrize("words", ["x.npy -o x.npy", "x.npy -o y=x.npy", "x=y.npz -o y.npz"])
def test_a_result_does_not_overwrite_another_input(run_scale, words):
    np.savez("y.npz", y=X)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, _, errors = run_scale(f"y=zeros:4 by=2 {words}")
    assert status == 2 and "would overwrite" in errors
    assert before == {path: path.read_bytes() for path in Path().iterdir()}


def test_a_failed_comparison_overwrites_no_input(run_scale, monkeypatch):
    run = Kernel.run
    monkeypatch.setattr(
        Kernel, "run", lambda self, arguments, *args, **options: run(self, arguments | {"by": 3}, *args, **options)
    )
    before = Path("data.npz").read_bytes()
    assert run_scale("data.npz --compare -o data.npz -o y.npy")[0] == 1
    assert Path("data.npz").read_bytes() == before and np.load("y.npy").tolist() == [0, 3, 6, 9]
