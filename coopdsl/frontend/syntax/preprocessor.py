"""The preprocessor: conditionals, definitions and includes. It operates on tokens, which preserves spans."""

from collections.abc import Mapping

from coopdsl.diagnostics import Diagnostic, DiagnosticSink, create_error, create_unknown_name_error
from coopdsl.diagnostics.source import Source, Span, join_spans
from coopdsl.frontend.syntax.files import SourceLoader
from coopdsl.frontend.syntax.lexer import Token, tokenise_source
from coopdsl.frontend.syntax.macros import Macro, MacroTable, copy_tokens, format_tokens
from coopdsl.support import limits
lazy from coopdsl.frontend.syntax.conditions import evaluate_condition
lazy from coopdsl.frontend.syntax.parser import parse_expression

_PREDEFINED_MACROS = {
    "__SLANG__": "1",
    "__SLANG_COMPILER__": "1",
    "__HLSL__": "0",
    "__HLSL_VERSION": "2018",
    "__COOPC__": "1",
}
_OPENING_DIRECTIVES = ("if", "ifdef", "ifndef")
_CONDITIONAL_DIRECTIVES = (*_OPENING_DIRECTIVES, "elif", "else", "endif")
_IGNORED_DIRECTIVES = ("version", "extension", "language", "lang")


def preprocess_source(
    source: Source,
    files: SourceLoader,
    defines: Mapping[str, str],
    report: DiagnosticSink,
    macros: MacroTable | None = None,
) -> list[Token]:
    """Return the preprocessed tokens of `source`. The first error aborts preprocessing."""
    preprocessor = _Preprocessor(files, report, macros or MacroTable())
    for name, text in {**_PREDEFINED_MACROS, **defines}.items():
        preprocessor.macros.defined[name] = Macro(None, tokenise_source(Source(f"-D{name}", text)))
    preprocessor.process_source(source, tokenise_source(source), 0)
    return preprocessor.output


class _ConditionalState:
    """One open `#if`."""

    def __init__(self, span: Span, is_parent_active: bool) -> None:
        self.span = span
        self.is_active = False
        self.is_resolved = not is_parent_active
        self.has_else = False


class _Preprocessor:
    def __init__(self, files: SourceLoader, report: DiagnosticSink, macros: MacroTable) -> None:
        self.files = files
        self.report = report
        self.macros = macros
        self.output: list[Token] = []
        self._pragma_once_sources: set[Source] = set()
        self._included: dict[Source, list[Token]] = {}

    def process_source(self, source: Source, tokens: list[Token], depth: int) -> None:
        self.macros.line_offsets.pop(source, None)
        open_ifs: list[_ConditionalState] = []
        next_index = 0
        for start in [index for index, token in enumerate(tokens) if token.starts_line and token.kind == "#"]:
            is_active = not open_ifs or open_ifs[-1].is_active
            if is_active and start > next_index:
                self.output += self.macros.expand_tokens(tokens[next_index:start])
            next_index = start + 1
            while next_index < len(tokens) and not tokens[next_index].starts_line:
                next_index += 1
            if next_index == start + 1:
                continue
            directive, operands = tokens[start + 1], tokens[start + 2 : next_index]
            if directive.text in _CONDITIONAL_DIRECTIVES:
                self._process_conditional(directive, operands, open_ifs, is_active)
            elif is_active:
                self._process_directive(directive, operands, source, depth)
        if open_ifs:
            raise create_error("bad-directive", "this conditional has no `#endif`", open_ifs[-1].span)
        self.output += self.macros.expand_tokens(tokens[next_index:])

    def _process_conditional(
        self, directive: Token, operands: list[Token], open_ifs: list[_ConditionalState], is_active: bool
    ) -> None:
        if directive.text in _OPENING_DIRECTIVES:
            open_ifs.append(_ConditionalState(directive.span, is_active))
        elif not open_ifs:
            raise create_error("bad-directive", f"`#{directive.text}` has no `#if` before it", directive.span)
        conditional = open_ifs[-1]
        if directive.text == "endif":
            open_ifs.pop()
            return
        if conditional.has_else:
            raise create_error("bad-directive", f"`#{directive.text}` comes after `#else`", directive.span)
        conditional.has_else = directive.text == "else"
        conditional.is_active = not conditional.is_resolved and (
            conditional.has_else or self._evaluate_condition(directive, operands)
        )
        conditional.is_resolved |= conditional.is_active

    def _evaluate_condition(self, directive: Token, operands: list[Token]) -> bool:
        if directive.text in ("ifdef", "ifndef"):
            return (_parse_macro_name(directive, operands).text in self.macros.defined) == (directive.text == "ifdef")
        tokens = []
        index = 0
        while index < len(operands):
            token = operands[index]
            if token.text == "defined":
                in_parentheses = index + 1 < len(operands) and operands[index + 1].kind == "("
                name = _parse_macro_name(token, operands[index + 1 + in_parentheses :])
                token = Token("NUMBER", str(int(name.text in self.macros.defined)), name.span)
                index += 3 if in_parentheses else 1
            tokens.append(token)
            index += 1
        tokens = self.macros.expand_tokens(tokens)
        for token in tokens:
            if token.text == "true":
                message = "`true` is not a macro, so it is 0 in a preprocessor condition"
                self.report.add(Diagnostic("bad-directive", message, token.span, help="write `1`", severity="warning"))
        return bool(evaluate_condition(parse_expression(tokens, directive.span)))

    def _process_directive(self, directive: Token, operands: list[Token], source: Source, depth: int) -> None:
        directive_span = join_spans(directive.span, operands[-1].span) if operands else directive.span
        match directive.text:
            case "define":
                self.macros.define_macro(_parse_macro_name(directive, operands), operands[1:])
            case "undef":
                self.macros.defined.pop(_parse_macro_name(directive, operands).text, None)
            case "include":
                self._process_include(operands, directive_span, source, depth)
            case "line":
                self._set_line(directive, self.macros.expand_tokens(operands), source)
            case "error":
                raise create_error("error-directive", f"#error {format_tokens(operands)}".rstrip(), directive_span)
            case "warning":
                self.report.add(
                    Diagnostic("warning-directive", f"#warning {format_tokens(operands)}".rstrip(), directive_span)
                )
            case "pragma":
                if format_tokens(operands) == "once":
                    self._pragma_once_sources.add(source)
                elif "pack_matrix" in format_tokens(operands) and "row_major" in format_tokens(operands):
                    help_text = "write `row_major` on each matrix field"
                    raise create_error(
                        "unsupported", "`#pragma pack_matrix` is not supported", directive_span, help=help_text
                    )
            case name if name not in _IGNORED_DIRECTIVES:
                known_directives = (
                    *_CONDITIONAL_DIRECTIVES,
                    "define",
                    "undef",
                    "include",
                    "error",
                    "warning",
                    "pragma",
                )
                raise create_unknown_name_error(
                    "bad-directive", f"unknown directive `#{name}`", directive.span, name, known_directives
                )

    def _set_line(self, directive: Token, operands: list[Token], source: Source) -> None:
        """`#line` affects only `__LINE__`; diagnostics keep the physical line."""
        if operands and operands[0].text.isdecimal() and len(operands[0].text) < 10:
            self.macros.line_offsets[source] = int(operands[0].text) - source.get_position(directive.span[1])[0] - 1
        else:
            self.macros.line_offsets.pop(source, None)

    def _process_include(self, operands: list[Token], span: Span, source: Source, depth: int) -> None:
        quoted = format_tokens(
            self.macros.expand_tokens(operands) if operands and operands[0].kind == "NAME" else operands
        )
        if len(quoted) < 3 or quoted[0] + quoted[-1] not in ('""', "<>"):
            raise create_error("bad-directive", '`#include` takes a file name, as "name" or <name>', span)
        included = self.files.find_source(quoted[1:-1].replace("\\", "/"), source)
        if included is None:
            raise create_error("missing-file", f"cannot find {quoted}", span, help="add its directory with `-I`")
        if included in self._pragma_once_sources:
            return
        if depth >= limits.MAX_INCLUDE_DEPTH:
            help_text = "if a file includes itself, give it `#pragma once`"
            raise create_error(
                "limit", f"includes nest more than {limits.MAX_INCLUDE_DEPTH} deep", span, help=help_text
            )
        if included not in self._included:
            self._included[included] = tokenise_source(included)
        self.macros.count_expanded_tokens(len(self._included[included]), span)
        self.process_source(included, copy_tokens(self._included[included]), depth + 1)


def _parse_macro_name(directive: Token, operands: list[Token]) -> Token:
    if not operands or operands[0].kind != "NAME":
        raise create_error("bad-directive", f"`{directive.text}` needs a macro's name", directive.span)
    return operands[0]
