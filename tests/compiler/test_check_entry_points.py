"""`coopc check` checks each entry point with only the declarations that it can reach."""

import pytest

from coopdsl.compiler.checking import check_all_entries
from coopdsl.compiler.compilation import Compilation
from coopdsl.diagnostics.source import Source
from coopdsl.frontend.semantics import modules
from coopdsl.target.options import Options

ENTRY = """
RWStructuredBuffer<float> buffer# ;
static const uint size# = 4;
struct Item# { float value; };
namespace space# { float scale(Item# item) { return item.value * size#; } }
[numthreads(1, 1, 1)] void entry#() { Item# item = { 1 }; buffer#[0] = space#::scale(item); }
"""


def check_text(text, **options):
    return check_all_entries(Compilation(Source("test.slang", text), Options(**options)))


def test_the_declaration_count_is_linear_in_the_entry_point_count(monkeypatch):
    declared, declare = [], modules.declare_statement

    def count_declaration(program, node, scope):
        declared.append(node)
        declare(program, node, scope)

    monkeypatch.setattr(modules, "declare_statement", count_declaration)
    counts = []
    for entry_count in (10, 20, 30):
        declared.clear()
        assert check_text("".join(ENTRY.replace("#", str(index)) for index in range(entry_count))) == []
        counts.append(len(declared))
    assert counts[2] - counts[1] == counts[1] - counts[0] > 0


@pytest.mark.parametrize(
    ("declarations", "index"),
    [
        ("uint inner() { return 4; } uint outer() { return inner(); }", "outer()"),
        ("namespace a { namespace b { static const uint last = 4; } } using namespace a::b;", "last"),
        ("struct S { uint v; }; static const uint last = 4; uint operator+(S a, S b) { return last; }", "S(1) + S(2)"),
        ("uint get() { return 4; } extension uint { uint last() { return get(); } }", "uint(1).last()"),
        ("uint get() { return 4; } static uint last = get();", "last"),
        ("uint get() { return 4; } uint choose(uint value = get()) { return value; }", "choose()"),
        ("import other;", "get_last()"),
        (
            "static uint last; [numthreads(1, 1, 1)] void set() { last = 4; } uint get() { set(); return last; }",
            "get()",
        ),
    ],
)
def test_an_entry_point_is_checked_with_all_that_it_reaches(declarations, index):
    text = f"""[numthreads(1, 1, 1)] void first() {{ }}
        groupshared float staged[4];
        {declarations}
        [numthreads(1, 1, 1)] void second() {{ staged[{index}] = 0; }}"""
    other = "uint unused() { return 0; } uint get() { return 4; } public uint get_last() { return get(); }"
    assert [(d.rule, d.line) for d in check_text(text, includes={"other.slang": other})] == [("out-of-bounds", 4)]
