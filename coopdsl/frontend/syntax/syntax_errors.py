"""Builds a syntax error's diagnostic from the parser's state."""

import unicodedata

from coopdsl.diagnostics import (
    MACRO_EXPANSION_LABEL,
    CompileAbort,
    create_error,
    create_unknown_name_error,
    find_closest_name,
)
from coopdsl.diagnostics.source import Span, get_span_text
from coopdsl.frontend.syntax.brackets import RESERVED_WORDS
from coopdsl.frontend.syntax.lexer import Token
from coopdsl.frontend.syntax.tables import END
lazy from coopdsl.frontend.syntax.parser import Parser

_UNSUPPORTED_WORDS = {
    "spirv_asm": "",
    "template": "write a generic, as in `T f<T>(T x)` or `struct S<T, let N : int>`",
    "class": "use a `struct`",
    **dict.fromkeys(("try", "throw", "throws", "catch"), "return an `Optional<T>`"),
    "decltype": "declare the variable with `var` or `let`",
    "goto": "label a loop and leave it with `break label;`",
}
_BLOCK_KEYWORDS = ("struct", "interface", "extension", "namespace", "enum", "cbuffer", "while", "switch", "else")
_FOREIGN_KEYWORD_HELP = {
    **dict.fromkeys(("shared", "__shared__", "threadgroup"), "in Slang, write `groupshared`"),
    "and": "write `&&`",
    "or": "write `||`",
    "not": "write `!`",
    "elif": "write `else if`",
    "new": "a value is made with `T(arguments)`",
}
_OPENERS = {")": ("(", "CAST_OPEN", "LAMBDA_OPEN"), "]": ("[", "ATTRIBUTE_OPEN"), "GENERIC_CLOSE": ("GENERIC_OPEN",)}
# Typographic substitutes for ASCII characters that NFKC normalisation does not map.
_ASCII_HOMOGLYPHS = dict(zip("\u2212\u2013\u2014\u201c\u201d\u2018\u2019\u00d7", "---\"\"''*", strict=True))


def create_syntax_error(parser: Parser) -> CompileAbort:
    token = parser.tokens[parser.position]
    if token.kind == "INVALID":
        return _create_invalid_token_error(token)
    construct_tokens = _get_construct_tokens(parser)
    previous = parser.tokens[parser.position - 1] if parser.position else token
    if previous.text == "R" and token.kind == "STRING":
        return create_error("unsupported", "raw strings are not supported", previous.span, help="write a plain string")
    for word in (*construct_tokens[:1], previous, token):
        if word.text in _UNSUPPORTED_WORDS:
            return create_error(
                "unsupported", f"`{word.text}` is not supported", word.span, help=_UNSUPPORTED_WORDS[word.text]
            )
    head = construct_tokens[0] if construct_tokens else token
    if token.kind == "{" and head.kind in ("NAME", "TYPE_NAME") and find_closest_name(head.text, _BLOCK_KEYWORDS):
        return create_unknown_name_error(
            "syntax", f"`{head.text}` is not a keyword", head.span, head.text, _BLOCK_KEYWORDS
        )
    is_between_constructs = previous.kind in (";", "{") or parser.can_accept("if") or parser.can_accept("namespace")
    if (token.starts_line or token.kind == "}") and parser.can_accept(";") and not is_between_constructs:
        return create_error(
            "syntax", f"expected `;` after `{previous.text}`", get_span_after(previous), label="add `;` here", fix=";"
        )
    earlier = parser.tokens[max(0, parser.position - 2)]
    if previous.starts_line and token.kind == "NAME" and parser.can_accept(";") and len(construct_tokens) > 1:
        if earlier.kind == ",":
            return create_error(
                "syntax", "expected `;`, found `,`", earlier.span, label="each declaration ends with `;`"
            )
        if previous.kind in ("++", "--"):
            return create_error(
                "syntax", f"expected `;` after `{earlier.text}`", get_span_after(earlier), label="add `;` here"
            )
    actual = "the end of the file" if token.kind == END else f"`{token.text}`"
    if token.kind in RESERVED_WORDS and previous.kind in ("NAME", "TYPE_NAME", "let", "var") and not token.starts_line:
        message = f"expected a name, found the keyword {actual}"
        return create_error("syntax", message, token.span, label="not expected here", help="choose another name")
    expected, opener = _describe_expected_token(parser)
    labels = [(opener.span, "to close this")] if opener else []
    if token.starts_line and (opener or token.kind == "{") and not is_between_constructs:
        message = f"expected {expected} after `{previous.text}`"
        return create_error("syntax", message, get_span_after(previous), label="add it here", labels=labels)
    return create_error(
        "syntax",
        f"expected {expected}, found {actual}",
        token.span,
        label="not expected here" if token.text in get_span_text(token.span) else MACRO_EXPANSION_LABEL,
        labels=labels,
        help=_get_help_text(parser, construct_tokens, token),
    )


def get_span_after(token: Token) -> Span:
    return token.span[0], token.span[2], token.span[2]


def _get_construct_tokens(parser: Parser) -> list[Token]:
    start = parser.position
    while start and parser.tokens[start - 1].kind not in (";", "{", "}"):
        start -= 1
    return parser.tokens[start : parser.position]


def _describe_expected_token(parser: Parser) -> tuple[str, Token | None]:
    """Return a description of the expected tokens and, for a closing bracket, its opening bracket."""
    for kind, description in (("if", "a statement"), ("namespace", "a declaration"), ("NUMBER", "an expression")):
        if parser.can_accept(kind):
            return description, None
    for closer, openers in _OPENERS.items():
        if parser.can_accept(closer):
            unclosed = [value for value in parser.values if isinstance(value, Token) and value.kind in openers]
            return f"`{'>' if len(closer) > 1 else closer}`", unclosed[-1] if unclosed else None
    if parser.can_accept("NAME") and not parser.can_accept(";"):
        return "a name", None
    expected = [f"`{kind}`" for kind in (";", "{", "}") if parser.can_accept(kind)]
    expected = expected or ["`:`"] * (parser.can_accept(":") and parser.can_accept("+"))  # of a `case` or a `?`
    expected = expected or [
        f"`{kind}`" for kind in (",", ":", "=", "(", "while", ">", "->", "=>") if parser.can_accept(kind)
    ]
    return " or ".join(expected[:3]) or "the end of the line", None


def _get_help_text(parser: Parser, construct_tokens: list[Token], token: Token) -> str:
    first = construct_tokens[0].kind if construct_tokens else ""
    for word in (*construct_tokens[:1], *construct_tokens[-1:], token):
        if word.text in _FOREIGN_KEYWORD_HELP:
            return _FOREIGN_KEYWORD_HELP[word.text]
    if token.kind in ("[", "ATTRIBUTE_OPEN") and parser.can_accept("NUMBER"):
        return "a list of values is `{ a, b }`, and a lambda is `(float x) => x + 1`"
    if token.kind == "." and parser.can_accept("NUMBER"):
        return "fields cannot be named in braces; give their values in order"
    if token.kind == "(" and len(construct_tokens) == 1 and parser.can_accept("NAME"):
        return "a function starts with the type of its result, and a constructor is `__init(...)`"
    if token.kind == "&" and parser.can_accept("NAME"):
        return "there are no references; declare a parameter `inout` to change the caller's variable"
    if token.kind == "=" and first == "using":
        return "name a type with `typealias Name = Type;`"
    if token.kind == "<" and parser.can_accept("NAME"):
        return "this `<` has no `>` to close it"
    if token.kind == "else":
        return "an `else` follows the body of an `if`; look for a stray `;`, or for several statements without braces"
    if first == "for" and token.kind == ":":
        return "there is no loop over a range; count with `for (int i = 0; i < n; i++)`"
    if first == "for" and parser.can_accept(";"):
        return "the three parts of a `for` are separated by `;`"
    if construct_tokens and construct_tokens[-1].kind in ("if", "while", "switch"):
        return "put the condition in parentheses"
    if token.kind == "(" and len(construct_tokens) >= 2 and parser.can_accept(";") and parser.can_accept("="):
        return "construct a variable as `T name = T(arguments);`, and define functions outside one another"
    return ""


def _create_invalid_token_error(token: Token) -> CompileAbort:
    source, start, _ = token.span
    if token.text.startswith("/*"):
        return create_error("bad-token", "this comment has no closing `*/`", (source, start, start + 2))
    if token.text == "$" and source.text.startswith("$for", start):
        return create_error("unsupported", "`$for` is not supported", token.span, help="write `[ForceUnroll] for`")
    if token.text in "\"'":
        return create_error("bad-token", f"this quote has no closing {token.text}", token.span)
    if token.text == "\ufffd":
        return create_error("bad-token", "this byte is not valid UTF-8", token.span, help="save the file as UTF-8")
    ascii_text = _ASCII_HOMOGLYPHS.get(token.text) or unicodedata.normalize("NFKC", token.text)
    fix = ascii_text if ascii_text != token.text and ascii_text.isascii() else None
    name = f"U+{ord(token.text):04X} {unicodedata.name(token.text, '').lower()}".rstrip()
    help_text = f"write {'a plain space' if fix == ' ' else f'`{fix}`'}" if fix else ""
    return create_error(
        "bad-token", f"unexpected character {token.text!r} ({name})", token.span, help=help_text, fix=fix
    )
