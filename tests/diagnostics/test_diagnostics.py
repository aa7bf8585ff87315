"""The diagnostics for common mistakes, and their three output formats."""

import json
import re

import pytest

from coopdsl.diagnostics.plain import format_json
from coopdsl.diagnostics.pretty import render_diagnostic, render_diagnostics
from tests.support.compilation import compile_checked, expect_compile_errors, run_coopc
from tests.support.language_cases import read_sections

MISTAKES = read_sections("mistakes")
MAIN = "[numthreads(1, 1, 1)] void main() {{\n{}\n}}"
MARKER_PATTERN = re.compile(r" //~ ([\w-]+): (.*)")


@pytest.mark.parametrize("name", MISTAKES)
def test_each_marked_line_is_reported_and_no_other(name):
    """A marker is `//~ rule: text`, where the text must appear in the rendered diagnostic."""
    lines = enumerate(MISTAKES[name].split("\n"), 1)
    markers = {number: marker.groups() for number, line in lines if (marker := MARKER_PATTERN.search(line))}
    diagnostics = expect_compile_errors(MARKER_PATTERN.sub("", MISTAKES[name]))
    assert {(d.line, d.rule) for d in diagnostics} == {(number, rule) for number, (rule, _) in markers.items()}
    for number, (_, text) in markers.items():
        rendered = render_diagnostics([d for d in diagnostics if d.line == number]).plain
        assert text in "\n".join(line for line in rendered.split("\n") if not re.match(r" *\d+ \|", line))


def test_independent_errors_in_one_expression_are_all_reported():
    diagnostics = expect_compile_errors(MAIN.format("float x = first + max(second, third(fourth)) + first;"))
    assert [d.message.split("`")[1] for d in diagnostics] == ["first", "second", "third", "fourth"]


def test_the_rich_format_shows_source_lines():
    (diagnostic,) = expect_compile_errors("void take(float3 v) { }\n\n\n" + MAIN.format("    take(float4(1));"))
    assert render_diagnostic(diagnostic).plain == (
        "error[E0205]: expected `float3`, found `float4`\n"
        " --> <source>:5:10\n"
        "  |\n"
        "1 | void take(float3 v) { }\n"
        "  |      ---- `take` is declared here\n"
        "...\n"
        "5 |     take(float4(1));\n"
        "  |          ^^^^^^^^^ this is `float4`\n"
        "  = help: select the components, as with `.xyz`\n"
    )


def test_the_short_and_json_formats_give_the_position():
    (diagnostic,) = expect_compile_errors(MAIN.format("flaot x;"))
    assert str(diagnostic) == "<source>:2:1: error[E0201]: cannot find `flaot` in this scope"
    (record,) = json.loads(format_json([diagnostic]))["diagnostics"]
    expected = {"code": "E0201", "name": "unknown-name", "line": 2, "column": 1, "end_column": 6, "fix": "float"}
    assert {key: record[key] for key in expected} == expected


@pytest.mark.parametrize(
    "line", ["flaot x = 1;", "int x = 1", "int x = 2 \u2212 1;", "int\u00a0x;", "int3 v; v.getCuont();"]
)
def test_applying_the_fix_repairs_the_program(line):
    source = MAIN.format(line)
    diagnostic = expect_compile_errors(source)[0]
    assert compile_checked(source[: diagnostic.span[1]] + diagnostic.fix + source[diagnostic.span[2] :]).spirv


def test_no_fix_replaces_the_use_of_a_macro():
    (diagnostic,) = expect_compile_errors("#define T flaot\n" + MAIN.format("T x;"))
    assert (diagnostic.fix, diagnostic.help, diagnostic.label) == (
        None,
        "did you mean `float`?",
        "in the expansion of this macro",
    )


@pytest.mark.parametrize(
    ("before", "width"), [("\t\t", 8), ("/* 行列 */ ", 11), ("/* e\u0301 */\t", 11), ("/* 😀 */ ", 9)]
)
def test_carets_align_after_tabs_and_wide_characters(before, width):
    (diagnostic,) = expect_compile_errors(MAIN.format(f"{before}wrong;"))
    assert f"  | {' ' * width}^^^^^ not found" in render_diagnostic(diagnostic).plain.split("\n")


def test_a_caret_far_along_a_line_is_shown():
    (diagnostic,) = expect_compile_errors(MAIN.format("int x = " + "1 + " * 500 + "wrong;"))
    text, carets = render_diagnostic(diagnostic).plain.split("\n")[3:5]
    assert len(text) < 220
    assert text.index("wrong") == carets.index("^")


def test_source_text_is_neither_markup_nor_an_escape(tmp_path):
    (path := tmp_path / "[bold]k.slang").write_text("#error [red]stop[/red] :smile: \x1b[2J\n")
    for output_format in ("rich", "short"):
        output = run_coopc(path, "--diagnostics", output_format, cwd=tmp_path).stderr
        assert "[red]stop[/red] :smile:" in output
        assert "[bold]k.slang" in output
        assert "\x1b" not in output


def test_an_error_in_an_import_names_both_files():
    library = {"lib.slang": "T twice<T>(T x) { return x + x; }"}
    (diagnostic,) = expect_compile_errors("import lib; struct S { }\n" + MAIN.format("twice(S());"), includes=library)
    assert (diagnostic.file, diagnostic.line) == ("lib.slang", 1)
    assert "in `twice<S>`, used here" in render_diagnostic(diagnostic).plain.split("--> <source>:3:1")[1]


def test_an_unknown_attribute_is_a_warning():
    (diagnostic,) = compile_checked(MAIN.format("[ForceUnrol] for (int i = 0; i < 2; i++) { }")).diagnostics
    assert (diagnostic.severity, diagnostic.help) == ("warning", "did you mean `ForceUnroll`?")
