"""Encodings and line endings do not affect the module. An unreadable file gives one error with the cause."""

import pytest

from tests.support.compilation import CASES_DIRECTORY, compile_checked, expect_compile_errors, run_coopc

SOURCE = (
    "#define TWICE(x) \\\n    (2 * (x)) // note\n" + (CASES_DIRECTORY / "kernels" / "gemm_simple.slang").read_text()
)
ENCODED_SOURCES = {
    "byte-order mark": SOURCE.encode("utf-8-sig"),
    "CRLF": SOURCE.replace("\n", "\r\n").encode(),
    "CR": SOURCE.replace("\n", "\r").encode(),
    "tabs": SOURCE.replace("    ", "\t").encode(),
    "trailing spaces": SOURCE.replace("\n", "  \n").encode(),
    "no final newline": (SOURCE + "#define LAST 1 // end").encode(),
    "other scripts": SOURCE.replace("note", "行列 מטריצה \u2028 😀").encode(),
    "legacy bytes": SOURCE.replace("note", "größe").encode("cp1252"),
    "form feed": SOURCE.replace("\n\n", "\n\f\n").encode(),
}


@pytest.mark.parametrize("name", ENCODED_SOURCES)
def test_encoding_does_not_change_module(name, tmp_path):
    (path := tmp_path / "mon noyau é.slang").write_bytes(ENCODED_SOURCES[name])
    assert compile_checked(path).spirv == compile_checked(SOURCE).spirv


@pytest.mark.parametrize("line", ['#include "part é.slang"', 'import "part é.slang";'])
def test_encoding_of_included_file_does_not_change_module(line, tmp_path):
    (tmp_path / "part é.slang").write_bytes(SOURCE.replace("\n", "\r\n").encode("utf-8-sig"))
    (path := tmp_path / "k.slang").write_text(line, encoding="utf-8")
    assert compile_checked(path).spirv == compile_checked(SOURCE).spirv


def test_standard_input_accepts_byte_order_mark():
    assert (
        run_coopc("-", "-o", "-", input=ENCODED_SOURCES["byte-order mark"], text=False).stdout
        == compile_checked(SOURCE).spirv
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [(SOURCE.encode("utf-16"), "UTF-16"), (bytes(range(256)), "binary"), (b"", "empty"), (b" " * (9 << 20), "larger")],
    ids=["utf-16", "binary", "empty", "huge"],
)
def test_unusable_content_is_rejected(content, cause, tmp_path):
    (path := tmp_path / "k.slang").write_bytes(content)
    (diagnostic,) = expect_compile_errors(path)
    assert diagnostic.file == str(path)
    assert cause in diagnostic.message


def test_missing_file_and_directory_are_rejected(tmp_path):
    for path, cause in ((tmp_path / "absent.slang", "No such file"), (tmp_path, "directory")):
        (diagnostic,) = expect_compile_errors(path)
        assert diagnostic.file == str(path)
        assert cause in diagnostic.message


def test_non_utf8_byte_outside_comment_is_rejected(tmp_path):
    (path := tmp_path / "k.slang").write_bytes("\nstatic int größe;".encode("cp1252"))
    assert [(d.line, d.help) for d in expect_compile_errors(path)] == [(2, "save the file as UTF-8")]
