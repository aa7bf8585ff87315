"""Syntax error recovery, so that one compile reports several errors."""

from coopdsl.diagnostics import CompileAbort, DiagnosticSink, create_error
from coopdsl.frontend.syntax import ast
from coopdsl.frontend.syntax.lexer import Token
from coopdsl.frontend.syntax.parser import Parser
from coopdsl.frontend.syntax.syntax_errors import get_span_after
from coopdsl.frontend.syntax.tables import END


def recover_from_error(parser: Parser, abort: CompileAbort, report: DiagnosticSink) -> tuple[list[ast.Statement], bool]:
    """Return what `parse_file` does. A dropped statement becomes an `ErrorStatement`; a dropped declaration makes
    the result incomplete.
    """
    unpaired = _find_unpaired_brace(parser.tokens)
    is_complete, resume_position = True, 0
    while True:
        diagnostic = abort.diagnostic
        assert diagnostic
        is_independent = diagnostic.fix is not None and unpaired and parser.position > unpaired[0] + 1
        if unpaired and diagnostic.rule == "syntax" and not is_independent and parser.position >= unpaired[0]:
            report.add(unpaired[1])  # the remaining tokens would be parsed at the wrong depth
            return [], False
        report.add(abort)
        if unpaired and diagnostic.fix is None and parser.can_accept("{") and not parser.can_accept("NUMBER"):
            return [], False  # this is the brace that is missing
        previous = parser.tokens[parser.position - 1]
        # Inserting an empty statement reduces, and so keeps, the previous one. The same error then recurs.
        follows_complete_statement = (
            parser.position > resume_position and previous.kind in (";", "}") and parser.can_accept("}")
        )
        if diagnostic.rule == "syntax" and (
            diagnostic.fix == ";" or (follows_complete_statement and parser.can_accept(";"))
        ):
            parser.tokens.insert(parser.position, Token(";", ";", previous.span))
            resume_position = parser.position + 1
        else:
            start = parser.position
            if not _skip_construct(parser):
                return [], False
            if parser.is_expecting("statement"):
                while start and parser.tokens[start - 1].kind != ";":
                    start -= 1
                names = [token.text for token in parser.tokens[start : parser.position]]
                parser.values[-1].append(ast.ErrorStatement(diagnostic.span, names))
            else:
                is_complete = False
        try:
            return ast.flatten_statements(parser.parse_tokens()), is_complete
        except CompileAbort as next_abort:
            abort = next_abort


def _find_unpaired_brace(tokens: list[Token]) -> tuple[int, CompileAbort] | None:
    """If braces are unbalanced, return the position after which errors are cascades, and the likely root error."""
    surplus = sum((token.kind == "{") - (token.kind == "}") for token in tokens)
    if not surplus:
        return None
    open_braces: list[tuple[int, int]] = []
    lines: list[tuple[int, int]] = []  # the index of each line's first token, and its indent
    for index, token in enumerate(tokens):
        if token.starts_line or not lines:
            lines.append((index, token.span[0].get_position(token.span[1])[1]))
        indent = lines[-1][1]
        if token.kind == "{":
            open_braces.append((index, indent))
        elif token.kind == "}":
            opener, expected = open_braces.pop() if open_braces else (index, 0)
            if surplus > 0 and expected and token.starts_line and indent < expected:
                return _diagnose_unclosed_brace(tokens, opener, index)
            is_isolated = token.starts_line or (tokens[index - 1].kind == "}" and tokens[index + 1].starts_line)
            if not expected or (surplus < 0 and indent > expected and is_isolated):
                return _diagnose_unmatched_closer(tokens, lines, index)
    return _diagnose_unclosed_brace(tokens, open_braces[-1][0], len(tokens) - 1)


def _diagnose_unclosed_brace(tokens: list[Token], opener: int, limit: int) -> tuple[int, CompileAbort]:
    labels = [(tokens[limit].span, "by its indent, this closes an earlier one")] * (tokens[limit].kind == "}")
    message = "this `{` is never closed"
    return opener, create_error("syntax", message, tokens[opener].span, labels=labels, help="add the missing `}`")


def _diagnose_unmatched_closer(
    tokens: list[Token], lines: list[tuple[int, int]], closer: int
) -> tuple[int, CompileAbort]:
    """A `}` on a line of its own belongs to the last line above that is indented no further, if that is a header."""
    start, indent = lines[-1]
    header = next((index for index in reversed(range(len(lines) - 1)) if lines[index][1] <= indent), len(lines))
    body = next((first for first, _ in lines[header + 1 :] if tokens[first - 1].kind != ","), start)
    if start == closer and body < closer and (last := tokens[body - 1]).kind not in (";", "{", "}"):
        labels = [(tokens[closer].span, "for this to close")]
        return body - 1, create_error(
            "syntax", f"expected `{{` after `{last.text}`", get_span_after(last), label="add `{` here", labels=labels
        )
    return closer, create_error(
        "syntax", "this `}` closes nothing", tokens[closer].span, help="remove it, or add the missing `{`"
    )


def _skip_construct(parser: Parser) -> bool:
    """Discard the erroneous statement or declaration. Return False if nothing is left to parse."""
    tokens, values = parser.tokens, parser.values
    depth = 0
    while not (parser.is_expecting("statement") or parser.is_expecting("declaration")):
        if len(values) <= 1:
            return False
        parser.states.pop()
        dropped = values.pop()
        if isinstance(dropped, Token):
            depth += (dropped.kind == "{") - (dropped.kind == "}")
    start = parser.position
    while (kind := tokens[parser.position].kind) != END:
        if kind == "}" and depth <= 0 and len(values) > 1:
            return parser.position > start or parser.can_accept("}")
        parser.position += 1
        depth += (kind == "{") - (kind == "}")
        following = tokens[parser.position]
        ends_construct = kind == "}" or (kind == ";" and (following.starts_line or following.kind == "}"))
        if ends_construct and depth <= 0 and following.kind not in ("else", ")", ","):
            return True
    return False
