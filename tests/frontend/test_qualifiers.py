"""The front end records `precise`, `volatile` and `globallycoherent` in the IR, or rejects them."""

import pytest

from coopdsl.diagnostics import DiagnosticSink
from coopdsl.diagnostics.source import Source
from coopdsl.frontend.semantics.checker import check_program
from coopdsl.frontend.semantics.context import CheckerContext
from coopdsl.frontend.syntax.files import SourceLoader
from coopdsl.ir import ops, walk_block
from coopdsl.optimiser.simplify import simplify_function
from tests.support.compilation import expect_compile_errors


def create_source(declarations, statements):
    return f"RWStructuredBuffer<float> data; {declarations}\n[numthreads(1, 1, 1)] void main() {{ {statements} }}"


def check_module(declarations, statements):
    checker = CheckerContext(SourceLoader(), {}, DiagnosticSink())
    module = check_program(checker, Source("test.slang", create_source(declarations, statements)), None, True, False)
    checker.report.raise_on_errors()
    return module


def depends_on_product(value):
    return value.op is ops.MUL or any(map(depends_on_product, value.args))


@pytest.mark.parametrize(
    ("declarations", "statements"),
    [
        ("", "precise float x = PRODUCT;"),
        ("", "precise const float x = PRODUCT;"),
        ("", "precise float x; x = PRODUCT;"),
        ("", "precise float x = 1; x += PRODUCT;"),
        ("", "precise float3 x = 0; x.zx = PRODUCT;"),
        ("", "precise float x[2]; x[int(data[3])] = PRODUCT;"),
        ("void assign(out float y) { y = PRODUCT; }", "precise float x; assign(x);"),
        ("void assign(precise out float y) { y = PRODUCT; }", "float x; assign(x);"),
        ("void assign(out float y) { y = PRODUCT; } precise groupshared float x;", "assign(x);"),
        ("void consume(precise float y) { }", "consume(PRODUCT);"),
        ("precise float multiply() { return PRODUCT; }", "multiply();"),
        ("struct S { precise float x; }", "S s; s.x = PRODUCT;"),
        ("struct S { precise float x; }", "S s = { PRODUCT };"),
        ("static precise float x;", "x = PRODUCT;"),
        ("precise RWStructuredBuffer<float> output;", "output[0] = PRODUCT;"),
    ],
)
def test_precise_value_is_wrapped(declarations, statements):
    def is_wrapped(prefix):
        entry = check_module(f"\n{prefix}#define PRODUCT data[0] * data[1]\n{declarations}", statements).entry
        simplify_function(entry)
        return any(inst.op is ops.PRECISE and depends_on_product(inst) for inst in walk_block(entry.body))

    assert is_wrapped("")
    assert not is_wrapped("#define precise\n")


@pytest.mark.parametrize(
    ("declarations", "statements"),
    [
        ("volatile RWStructuredBuffer<int> flag;", ""),
        ("volatile groupshared int flag;", ""),
        ("RWStructuredBuffer<int> flag; void poll(volatile RWStructuredBuffer<int> b) { }", "poll(flag);"),
        ("groupshared int flag; void poll(volatile __ref int b) { }", "poll(flag);"),
    ],
)
def test_volatile_is_recorded(declarations, statements):
    module = check_module(declarations, statements)
    assert [variable.name for variable in module.globals if variable.is_volatile] == ["flag"]


def test_coherent_field_is_recorded():
    module = check_module("struct S { globallycoherent RWStructuredBuffer<int> flag; }; ParameterBlock<S> block;", "")
    assert [variable.name for variable in module.globals if variable.is_coherent] == ["block.flag"]


@pytest.mark.parametrize(
    ("declarations", "statements"),
    [
        ("struct S { volatile int flag; }", ""),
        ("uniform volatile int* flag;", ""),
        ("uniform int* flag;", "volatile int* alias = flag;"),
        ("uniform int* flag;", "data[0] = *(volatile int*)flag;"),
        ("uniform int* flag; void poll(volatile int* p) { }", "poll(flag);"),
        ("", "volatile RWStructuredBuffer<float> alias = data;"),
    ],
)
def test_untracked_volatile_is_an_error(declarations, statements):
    assert "`volatile` is not supported" in expect_compile_errors(create_source(declarations, statements))[0].message
