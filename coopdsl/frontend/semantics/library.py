"""The standard library prelude, parsed once and cached by name, so that a compile loads only what it uses."""

import os
from _pickle import Pickler, Unpickler
from collections.abc import Iterable, Sequence
from functools import cache
from io import BytesIO
lazy import copy

from coopdsl.diagnostics import DiagnosticSink
from coopdsl.diagnostics.source import NO_SPAN, Source
from coopdsl.diagnostics.source_files import read_source
from coopdsl.frontend.semantics.builtin_types import BUILTIN_SYMBOLS, list_common_shaped_names, parse_shaped_type
from coopdsl.frontend.semantics.operands import Namespace
from coopdsl.frontend.semantics.scopes import Scope, Symbol
from coopdsl.frontend.syntax import ast
from coopdsl.frontend.syntax.files import SourceLoader
from coopdsl.frontend.syntax.parser import parse_file
from coopdsl.frontend.syntax.preprocessor import preprocess_source
from coopdsl.support.package_data import PACKAGE_DIRECTORY, get_resource_path, load_or_build

# Its files are modules to `import`; those in `prelude` are always visible.
STDLIB_DIRECTORY = get_resource_path("stdlib")
_PRELUDE_DIRECTORY = os.path.join(STDLIB_DIRECTORY, "prelude")
_MEMBER_PREFIX = "."


@cache
def _load_source(name: str) -> Source:
    path = os.path.join(_PRELUDE_DIRECTORY, name)
    return Source(path, read_source(path).text, library=True)


class _AstPickler(Pickler):
    def persistent_id(self, value: object) -> str | None:
        return os.path.basename(value.name) if isinstance(value, Source) else None


class _AstUnpickler(Unpickler):
    persistent_load = staticmethod(_load_source)


def _build_index() -> dict[str, bytes]:
    """Map names to pickled declarations. An extension is split into one entry for each member name."""
    by_name: dict[str, list[ast.Statement]] = {}
    report = DiagnosticSink()
    for file in sorted(os.listdir(_PRELUDE_DIRECTORY)):
        for node in parse_file(preprocess_source(_load_source(file), SourceLoader(), {}, report), NO_SPAN, report)[0]:
            assert isinstance(node, ast.Declaration)
            if isinstance(node, ast.Record) and node.target:
                members = [member for member in node.members if isinstance(member, ast.Declaration)]
                for name in dict.fromkeys(member.name for member in members):
                    partial_extension = copy.copy(node)
                    partial_extension.members = [member for member in members if member.name == name]
                    by_name.setdefault(_MEMBER_PREFIX + name, []).append(partial_extension)
            else:
                by_name.setdefault(node.name, []).append(node)
    report.raise_on_errors()
    index = {}
    for name, nodes in by_name.items():
        _AstPickler(stream := BytesIO()).dump(nodes)
        index[name] = stream.getvalue()
    return index


_INDEX: dict[str, bytes] = load_or_build(
    "library",
    [os.path.join(_PRELUDE_DIRECTORY, file) for file in sorted(os.listdir(_PRELUDE_DIRECTORY))]
    + [os.path.join(PACKAGE_DIRECTORY, "frontend", "syntax", file) for file in ("ast.py", "actions/declarations.py")]
    + [__file__],
    _build_index,
)


@cache
def _load_declarations(key: str) -> list[ast.Declaration]:
    nodes: list[ast.Declaration] = _AstUnpickler(BytesIO(_INDEX[key])).load()
    return nodes


def find_extensions(member: str) -> list[ast.Record]:
    nodes = _load_declarations(_MEMBER_PREFIX + member) if _MEMBER_PREFIX + member in _INDEX else []
    return [node for node in nodes if isinstance(node, ast.Record)]


def list_member_names() -> list[str]:
    return [key[1:] for key in _INDEX if key[0] == _MEMBER_PREFIX]


class LibraryScope(Scope):
    """The outermost scope. The namespace `linalg` is an alias for it."""

    def __init__(self) -> None:
        super().__init__(None)
        self.bind_name("linalg", NO_SPAN, Namespace("linalg", [self]))

    def get_own_symbols(self, name: str) -> Sequence[Symbol]:
        if name not in self.names:
            if built_in := BUILTIN_SYMBOLS.get(name) or parse_shaped_type(name):
                self.bind_name(name, NO_SPAN, built_in)
            else:
                nodes = _load_declarations(name) if name in _INDEX else ()
                self.names[name] = [Symbol(name, node.span, self, node) for node in nodes]
        return self.names[name]

    find_symbols = get_own_symbols  # `using` is always empty

    def list_own_names(self) -> Iterable[str]:
        return [
            "linalg",
            *BUILTIN_SYMBOLS,
            *list_common_shaped_names(),
            *(key for key in _INDEX if key[0] != _MEMBER_PREFIX),
        ]
