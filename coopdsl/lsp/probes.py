"""Resolves expressions in incomplete code, by replacing the statement at the cursor with a valid probe statement."""

from collections.abc import Sequence

from coopdsl.frontend.syntax.brackets import RESERVED_WORDS
from coopdsl.frontend.syntax.lexer import Token
from coopdsl.lsp.analysis import CheckedNode, DocumentAnalysis

_OPENING_BRACKETS = {")": "(", "]": "[", "}": "{"}
_CONTROL_KEYWORDS = ("for", "if", "while", "switch")
_NOT_IN_GENERICS = (";", "{", "}", "&&", "||", "=", "?")
PROBE_PREFIX = " static_assert("  # both a statement and a declaration


def close_open_braces(analysis: DocumentAnalysis) -> DocumentAnalysis:
    """Return an analysis of the text with its unclosed braces closed at the end."""
    unclosed_count = _count_unclosed_braces(analysis.tokens)
    return (
        analysis.analyse_text(analysis.source.text + "\n;" + "}" * unclosed_count) if unclosed_count > 0 else analysis
    )


def _count_unclosed_braces(tokens: Sequence[Token]) -> int:
    return sum((token.kind == "{") - (token.kind == "}") for token in tokens)


def get_tokens_before(analysis: DocumentAnalysis, offset: int) -> list[Token]:
    return [token for token in analysis.tokens if token.span[1] < offset]


def find_opening_bracket(tokens: Sequence[Token], closer: int) -> int | None:
    """The index of the bracket that the one at `closer` closes. A `>` closes one only if it ends generic arguments."""
    is_angle = tokens[closer].kind in (">", ">>")
    depth_changes = (
        {">": 1, ">>": 2, "<": -1} if is_angle else {tokens[closer].kind: 1, _OPENING_BRACKETS[tokens[closer].kind]: -1}
    )
    depth = 0
    for index in range(closer, -1, -1):
        if is_angle and tokens[index].kind in _NOT_IN_GENERICS:
            break
        depth += depth_changes.get(tokens[index].kind, 0)
        if depth == 0:
            return index
    return None


def get_operand_text(tokens: Sequence[Token], last: int) -> str:
    """The text of the name, with its members, calls and subscripts, whose last token is `last`."""
    first, index = last + 1, last
    while index >= 0:
        token = tokens[index]
        if token.kind == "NAME" and token.text not in RESERVED_WORDS:
            first = index
            if not index or tokens[index - 1].kind not in (".", "::", "->"):
                break
            index -= 2
        elif token.kind in (")", "]", ">", ">>") and (opener := find_opening_bracket(tokens, index)) is not None:
            if opener and tokens[opener - 1].text in _CONTROL_KEYWORDS:
                break
            first, index = opener if token.kind == ")" else first, opener - 1
        else:
            break
    return " ".join(token.text for token in tokens[first : last + 1])


def _find_statement_start(tokens: Sequence[Token]) -> tuple[int, str]:
    """Where the unfinished statement that ends `tokens` starts, and the text that closes a `for` around it."""
    start = 0
    enclosing: list[tuple[int, int]] = []  # each open bracket, and the start of the statement that it is in
    in_directive = False
    for index, token in enumerate(tokens):
        in_directive = token.kind == "#" if token.starts_line else in_directive
        opener = enclosing[-1][0] if enclosing else 0
        if in_directive or token.text in ("else", "do") or token.kind == ";":
            start = index + 1
        elif token.kind in ("(", "[", "{"):
            enclosing.append((index, start))
            if token.kind == "{" and tokens[index - 1].kind not in ("=", ",", "("):
                start = index + 1
        elif token.kind in _OPENING_BRACKETS:
            while enclosing and token.kind == "}" and tokens[enclosing[-1][0]].kind != "{":
                enclosing.pop()
            if enclosing and tokens[enclosing[-1][0]].kind == _OPENING_BRACKETS[token.kind]:
                opener, start = enclosing.pop()
                is_attribute = token.kind == "]" and opener == start
                if token.kind == "}" or is_attribute or tokens[opener - 1].text in _CONTROL_KEYWORDS:
                    start = index + 1
    for opener, _ in reversed(enclosing):
        if tokens[opener].kind == "{" and opener < start:
            break
        if tokens[opener - 1].text == "for" and start > opener:
            return start, ";" * (2 - sum(token.kind == ";" for token in tokens[opener:start])) + ")"
    return start, ""


def probe_expression(
    analysis: DocumentAnalysis, offset: int, expression: str
) -> tuple[DocumentAnalysis, CheckedNode | None]:
    """Resolve `expression` at `offset`. Line numbers are preserved."""
    text = analysis.source.text
    before = get_tokens_before(analysis, offset)
    first, closing = _find_statement_start(before)
    start = before[first].span[1] if first < len(before) else offset
    end = offset
    for token in analysis.tokens[len(before) :]:
        if token.starts_line or token.kind in ("{", "}"):
            break
        end = token.span[2]
        if token.kind == ";" and not closing:
            break
    remaining_tokens = [token for token in analysis.tokens if not start <= token.span[1] < end]
    head = text[:start] + closing + PROBE_PREFIX
    tail = (
        ");" + "\n" * text.count("\n", start, end) + f"{text[end:]}\n;" + "}" * _count_unclosed_braces(remaining_tokens)
    )
    probed = analysis.analyse_text(head + expression + tail)
    checked_node = _find_checked_node(probed, len(head), len(expression))
    return (probed, checked_node) if checked_node else probe_at_module_scope(probed, expression)


def probe_at_module_scope(analysis: DocumentAnalysis, expression: str) -> tuple[DocumentAnalysis, CheckedNode | None]:
    """Resolve `expression` at module scope: the fallback for a generic that is never instantiated."""
    head = f"{analysis.source.text}\n{PROBE_PREFIX}"
    probed = analysis.analyse_text(f"{head}{expression});")
    return probed, _find_checked_node(probed, len(head), len(expression))


def _find_checked_node(analysis: DocumentAnalysis, start: int, length: int) -> CheckedNode | None:
    """Return the outermost node that covers the range, ignoring enclosing parentheses."""
    text, end = analysis.source.text, start + length
    for checked_node in reversed(analysis.checked_nodes):
        _, first, last = checked_node.node.span
        if start <= first and last <= end and not (text[start:first] + text[last:end]).strip("() "):
            return checked_node
    return None
