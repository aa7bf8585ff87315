"""Tests against a running `coopc lsp` process. A `$` in a program marks the cursor."""

import re
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest

from bench.lsp_client import LspClient
from tests.support.compilation import CASES_DIRECTORY, ROOT

PRELUDE = """\
#define WIDTH 16
static const int kRows = 2 * WIDTH;
struct Params { uint M; float scale; float twice() { return 2 * scale; } static int zero() { return 0; } };
enum Mode { Fast, Exact };
namespace util { float half_of(float x) { return x / 2; } }
[[vk::push_constant]] ConstantBuffer<Params> pc;
RWStructuredBuffer<float> C;
typealias Tile = CoopMat<float, MemoryScope.Subgroup, kRows, WIDTH, CoopMatMatrixUse.MatrixAccumulator>;
// Mixes two numbers.
float blend(float first, float second) { return first + second; }
float blend(float only) { return only; }
"""


def build_program(body, end="}\n"):
    return (
        f"{PRELUDE}[numthreads(32, 1, 1)]\nvoid main(uint3 id : SV_GroupID)\n{{\n    var tile = Tile(0);\n{body}\n{end}"
    )


def get_position(text, offset):
    lines = re.split("\r\n|\n", text[:offset])
    return {"line": len(lines) - 1, "character": len(lines[-1].encode("utf-16-le")) // 2}


def find_range(text, word):
    return {"start": get_position(text, text.index(word)), "end": get_position(text, text.index(word) + len(word))}


@pytest.fixture(scope="module")
def server_connection():
    client = LspClient()
    yield client
    assert client.stop_server() == 0


@pytest.fixture
def client(server_connection):
    yield server_connection
    for path in list(server_connection.versions):
        assert server_connection.close_document(path) == []


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my kernel.slang"


@pytest.fixture
def request_at_cursor(client, path):
    def send_request(method, marked):
        client.open_document(path, marked.replace("$", ""))
        return client.send_document_request(method, path, position=get_position(marked, marked.index("$")))

    return send_request


@pytest.mark.parametrize("kernel", sorted((CASES_DIRECTORY / "kernels").glob("*.slang")), ids=lambda path: path.stem)
def test_good_kernels_have_no_diagnostics(client, kernel):
    assert client.open_document(kernel, kernel.read_text()) == []


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_typo_is_found_and_its_quick_fix_applies(client, path, newline):
    text = build_program("    // \f\u2028\n    /* é😀 */ C[0] = blemd(1, 2);").replace("\n", newline)
    [diagnostic] = client.open_document(path, text)
    assert (diagnostic["code"], diagnostic["severity"], diagnostic["range"]) == ("E0201", 1, find_range(text, "blemd"))
    [action] = client.send_document_request(
        "codeAction", path, range=diagnostic["range"], context={"diagnostics": [diagnostic]}
    )
    [edit] = action["edit"]["changes"][path.as_uri()]
    assert (action["kind"], edit["newText"]) == ("quickfix", "blend")
    assert client.change_document(path, edit["newText"], range=edit["range"]) == []


def test_the_server_follows_what_the_client_can_do(path):
    offsets = {"signatureHelp": {"signatureInformation": {"parameterInformation": {"labelOffsetSupport": True}}}}
    client = LspClient({"general": {"positionEncodings": ["utf-8"]}, "textDocument": offsets})
    client.open_document(path, text := "void f() { coopMatMulAdd(")
    signature = client.send_document_request("signatureHelp", path, position=get_position(text, len(text)))[
        "signatures"
    ][-1]
    assert signature["label"] == "coopMatMulAdd(a, b, c)"
    assert [parameter["label"] for parameter in signature["parameters"]] == [[14, 15], [17, 18], [20, 21]]
    [diagnostic] = client.open_document(path, "/* é😀 */ static int a = b;")
    assert diagnostic["range"]["start"] == {"line": 0, "character": len("/* é😀 */ static int a = ".encode())}
    assert client.stop_server() == 0


def test_related_spans(client, path):
    text = "static int twin = 1;\nstatic int twin = 2;\n"
    [diagnostic] = client.open_document(path, text)
    assert diagnostic["relatedInformation"][0]["location"] == {"uri": path.as_uri(), "range": find_range(text, "twin")}


def test_a_syntax_error_brings_no_cascade(client, path):
    diagnostics = client.open_document(path, build_program("    float a = (1 + ;\n    C[0] = a;"))
    assert [diagnostic["code"] for diagnostic in diagnostics] == ["E0102"]


def test_an_include_is_read_from_its_unsaved_buffer(client, path):
    header = path.with_name("shared.slang")
    header.write_text("static const int k = oops;\n")
    text = '\n#include "shared.slang"\nstatic const int j = k;\n'
    [diagnostic] = client.open_document(path, text)
    assert diagnostic["range"] == find_range(text, '#include "shared.slang"')
    assert diagnostic["relatedInformation"][0]["location"]["uri"] == header.as_uri()
    assert client.open_document(header, "static const int k = 1;\n") == []
    assert client.wait_for_diagnostics(path) == []


def test_the_project_gives_defines_include_directories_and_device(client, path):
    project = path.with_name("coopc.toml")
    (path.parent / "include").mkdir()
    (path.parent / "include" / "n.slang").write_text("static_assert(N == 8);\n")
    path.write_text(text := '#include "n.slang"\ngroupshared float big[1 << 14];\nRWStructuredBuffer<float> C;\n')
    text += "[numthreads(32, 1, 1)] void main(uint i : SV_GroupIndex) { big[i] = 1; C[i] = big[i]; }"
    settings = f'[[kernel]]\nsource = "{path.name}"\ninclude_dirs = "include"\ndefines = {{ N = [8, 9] }}\n'
    project.write_text(settings)
    assert client.open_document(path, text) == []
    for extra_settings, code in [('devices = "arm-mali"', "E0410"), ("devises = 1", "E0412")]:
        project.write_text(settings + extra_settings)
        client.send_notification("workspace/didChangeWatchedFiles", changes=[{"uri": project.as_uri(), "type": 2}])
        assert client.wait_for_diagnostics(path)[0]["code"] == code


def test_an_included_file_gets_the_defines_of_its_kernel(client, path):
    path.with_name("top.slang").write_text(f'#include "{path.name}"')
    path.with_name("coopc.toml").write_text('defines.N = 1\n[[kernel]]\nsource = "top.slang"\ndefines.N = 2')
    assert client.open_document(path, "static_assert(N == 2);") == []
    assert client.open_document(path.with_name("stray.slang"), "static_assert(N == 1);") == []


def test_a_source_that_is_not_on_the_disk_does_not_invalidate_the_settings(client, path):
    path.with_name("coopc.toml").write_text(f'[[kernel]]\nsource = ["gone.slang", "{path.name}"]\ndefines.N = 2')
    assert client.open_document(path, "static_assert(N == 2);") == []
    assert (
        client.send_document_request("hover", path.with_name("gone.slang"), position={"line": 0, "character": 0})
        is None
    )


def test_every_entry_point_is_checked(client, path):
    second = "[numthreads(64, 1, 1)] void other(uint i : SV_GroupIndex) { if (i) GroupMemoryBarrierWithGroupSync(); }"
    assert [
        diagnostic["code"] for diagnostic in client.open_document(path, "#warning once\n" + build_program("") + second)
    ] == [
        "W0107",
        "E0501",
    ]


def test_errors_of_the_later_stages_follow_an_edit(client, path):
    path.with_name("coopc.toml").write_text('spirv_ext = "none"')
    assert client.open_document(path, "") == []
    diagnostics = client.change_document(path, build_program("tile.Store<CoopMatMatrixLayout.RowMajor>(C, 0, 16);"))
    assert (diagnostics or client.wait_for_diagnostics(path))[0]["code"] == "E0401"


@pytest.mark.parametrize(
    ("marked", "expected"),
    [
        (build_program("C[0] = kR$ows;"), "int kRows = 32"),
        (build_program("let copy = ti$le;"), "CoopMat<float, Subgroup, 32, 16, MatrixAccumulator> tile"),
        (build_program("let co$py = tile;"), "32 rows by 16 columns"),
        (build_program("Ti$le other;"), "typealias Tile = CoopMat<float, Subgroup, 32, 16"),
        (build_program("C[0] = pc.sc$ale;"), "float scale"),
        (build_program("C[0] = WID$TH;"), "#define WIDTH 16"),
        (build_program("let mode = Mode.Ex$act;"), "Mode.Exact = 1"),
        (build_program("let mode = Mode.Exact; const Mode ot$her = Mode.Exact;"), "Mode.Exact /* 1 */"),
        (build_program("let a = Tile.Lo$ad<CoopMatMatrixLayout.RowMajor>(C, 0, 16);"), "32 rows by 16 columns"),
        (build_program("C[0] = WaveActive$Sum(1.5);"), "T WaveActiveSum<T>(T value)\n```\n\nHere it gives `float`."),
        (build_program("#define AREA (kRows * WIDTH)\nC[0] = AR$EA;"), "Here it is `512`."),
        ("/** One.\n * Two. */\nstruct Pa$ir<T, let N : int = 2> { };", "Pair<T, let N : int = 2>\n```\n\nOne.\nTwo."),
        (build_program("C[0] = bl$end(1, 2);"), "float blend(float first, float second)\n```\n\nMixes two numbers."),
        (build_program("").replace("kRows =", "kR$ows ="), "int kRows = 32"),
        (build_program("C[id.x] = 1;").replace("3 id", "3 i$d"), "uint3 id"),
        (build_program("float a = pc.sc$ale +"), "float scale"),
        (build_program("if (id.x > kR$ows) {", end=""), "int kRows = 32"),
        ("T same<T>(T x) { return $x; }\nvoid f() { same(1); same(1.5); }", "int x\nfloat x"),
        ("#ifdef WIDE\n#define T double\n#else\n#define T half\n#endif\nstatic $T x;", "#define T half"),
        (build_program("").replace("= CoopMat", "= Coop$Mat"), "CoopMat<component, let scope : MemoryScope,"),
        ("T unused<T>(T x) { return $x; }", "T x"),
    ],
    ids=lambda value: re.search(r"\w*\$\w*|$", value)[0],
)
def test_hover(request_at_cursor, marked, expected):
    assert expected in request_at_cursor("hover", marked)["contents"]["value"]


def read_location(location):
    """Return the path, the text and the line of `location`."""
    file = Path(unquote(urlparse(location["uri"]).path))
    start, end = location["range"]["start"], location["range"]["end"]
    line = file.read_text().split("\n")[start["line"]]
    return file, line[start["character"] : end["character"]], line


@pytest.mark.parametrize(
    ("body", "word", "line"),
    [
        ("C[0] = bl$end(1);", "blend", "float blend(float only)"),
        ("C[0] = pc.sc$ale;", "scale", "struct Params"),
        ("C[0] = pc.tw$ice();", "twice", "struct Params"),
        ("C[0] = util::hal$f_of(1);", "half_of", "namespace util"),
        ("let m = Mode.Fa$st;", "Fast", "enum Mode"),
        ("C[0] = WI$DTH;", "WIDTH", "#define"),
        ("C[i$d.x] = 0;", "id", "void main"),
        ("{ let a = ti$le;\nint tile = 1; }", "tile", "    var tile"),
        ("C[0] = bl$end(1, ", "blend", "float blend"),
    ],
)
def test_definition(request_at_cursor, path, body, word, line):
    path.write_text(build_program(body).replace("$", ""))
    file, target_text, text = read_location(request_at_cursor("definition", build_program(body))[0])
    assert (file, target_text) == (path, word)
    assert text.startswith(line)


def test_definitions_in_other_files(request_at_cursor, path):
    path.with_name("a.slang").write_text("\nstatic const int fromInclude = 1;\n")
    path.with_name("b.slang").write_text("\n\nint fromModule() { return 2; }\n")
    text = '#include "a.slang"\nimport b;\n' + build_program("C[0] = fromInclude + fromModule() + Tile.GetLength();")
    for word, file in [("fromInclude", "a.slang"), ("fromModule", "b.slang")]:
        assert read_location(request_at_cursor("definition", text.replace(word, "$" + word))[0])[:2] == (
            path.with_name(file),
            word,
        )
    for word in ("GetLength", "MatrixAccumulator", "CoopMat"):
        file, target_text, _ = read_location(request_at_cursor("definition", text.replace(word, "$" + word))[0])
        assert (file.is_relative_to(ROOT / "stdlib"), target_text) == (True, word)
    assert read_location(request_at_cursor("definition", text.replace("a.slang", "a$.slang"))[0])[0].name == "a.slang"
    assert read_location(request_at_cursor("definition", text.replace("import b", "import $b"))[0])[0].name == "b.slang"


@pytest.mark.parametrize(
    ("marked", "expected", "unexpected"),
    [
        (build_program("pc.$"), "M scale twice", "zero kRows"),
        (build_program("C[0] = blend(1, pc.sc$"), "scale", "blend"),
        (build_program("C[0] = blend(pc.$, 2);"), "scale", "blend"),
        (build_program("Params.$"), "zero", "twice scale"),
        (build_program("tile.$", end=""), "Store ReduceRow fill GetLength", "Load __compare"),
        (build_program("(tile + tile).$"), "Store", "Load"),
        (build_program("let t = Tile.$"), "Load GetLength", "Store"),
        (build_program("Tile.Load<CoopMatMatrixLayout.$"), "RowMajor ColumnMajor", "Load"),
        (build_program("if (id.x > 0 && id.xy.$)\n{ }"), "x y", "z"),
        (build_program("util::$"), "half_of", "blend"),
        (build_program("Params many[2];\nfor (int i = 0; i < many[i].$"), "M", "kRows"),
        (build_program("Params many[2];\nfor (int i = 0; i < 2; i++)\n    many[i].$"), "M", "kRows"),
        (
            build_program("{ int inner; }\nint early;\nea$\nint late;"),
            "early tile id kRows WIDTH exp float for",
            "inner late",
        ),
        (build_program("").replace("2 * scale", "$"), "scale zero", "tile"),
        (PRELUDE + "Ti$", "Tile typealias", "first"),
        (PRELUDE + "void unused<T>(T given, Params p) { int own;\n $ }", "given own T blend", "first"),
        (PRELUDE + "void unused<T>(T given, Params p) {\n p.$ }", "scale", "blend"),
        (build_program("tile.MapElement((uint row, uint column, float x) => $"), "row column x tile", ""),
        (build_program("[unr$"), "unroll ForceUnroll", "tile"),
        (PRELUDE + "[[vk::$", "binding push_constant", "unroll"),
        (build_program("float m[2][2]; m[0][$"), "tile", "unroll"),
        (build_program("// pc.$"), "", "scale pc"),
        (build_program("C[0] = 1.$"), "", "pc"),
    ],
    ids=lambda value: re.search(r".{0,20}\$|$", value)[0],
)
def test_completion(request_at_cursor, marked, expected, unexpected):
    labels = {item["label"] for item in request_at_cursor("completion", marked)["items"]}
    assert labels >= set(expected.split())
    assert labels.isdisjoint(unexpected.split())


@pytest.mark.parametrize(
    ("body", "label", "parameter"),
    [
        ("blend($", "float blend(float first, float second)", "float first"),
        ("C[0] = blend(max(1, 2), (3 + $));", "float blend(float first, float second)", "float second"),
        ("blend(1, util.half_of($", "float half_of(float x)", "float x"),
        ("let p = Params(1, $", "Params(uint M, float scale)", "float scale"),
        ("tile.Store<CoopMatMatrixLayout.RowMajor>(C, 0, $", "(destination, element, stride)", "stride"),
        ("tile.ReduceRowAndColumn<1, $", "<let rows : int, let columns : int>", "let columns : int"),
        ("blend(id.x < 2, $", "float blend(float first, float second)", "float second"),
        ("#define AT(row, column) 0\nAT(1, $", "AT(row, column)", "column"),
        ("CoopMat<half, MemoryScope.Subgroup, $", "let use : CoopMatMatrixUse>", "let rows : int"),
        ("float2(1, $", "float2(float x, float y)", "float y"),
    ],
)
def test_signature_help(request_at_cursor, body, label, parameter):
    response = request_at_cursor("signatureHelp", build_program(body))
    signature = response["signatures"][response["activeSignature"]]
    assert signature["label"].endswith(label)
    assert signature["parameters"][response["activeParameter"]]["label"] == parameter


@pytest.mark.parametrize(
    "text", [build_program(""), build_program("tile.", end=""), '#include "absent"\n' + build_program("")]
)
def test_document_symbols(client, path, text):
    client.open_document(path, text)
    symbols = client.send_document_request("documentSymbol", path)
    assert [symbol["name"] for symbol in symbols] == "kRows Params Mode util pc C Tile blend blend main".split()
    members = [(member["name"], member["kind"]) for member in symbols[1]["children"]]
    assert members == [("M", 8), ("scale", 8), ("twice", 6), ("zero", 6)]
    assert symbols[1]["selectionRange"] == find_range(text, "Params")


def test_every_request_is_answered_while_a_kernel_is_typed(client, path):
    text = (CASES_DIRECTORY / "kernels" / "attention_nv2.slang").read_text()
    client.open_document(path, "")
    for end in range(0, len(text), 131):
        assert "E0004" not in [diagnostic["code"] for diagnostic in client.change_document(path, text[:end])]
        for method in ("hover", "definition", "completion", "signatureHelp"):
            client.send_document_request(method, path, position=get_position(text, end))
        assert isinstance(client.send_document_request("documentSymbol", path), list)
