"""The values of number, character and string tokens."""

import re
lazy from decimal import Decimal
lazy from fractions import Fraction

from coopdsl.diagnostics import create_error
from coopdsl.frontend.syntax import ast
from coopdsl.frontend.syntax.lexer import Token

_FLOAT_SUFFIXES = ("", "f", "h", "hf", "l", "lf")
_INTEGER_SUFFIXES = ("", "u", "l", "ul", "lu", "ll", "ull", "llu", "z", "uz")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "a": "\a", "b": "\b", "f": "\f", "v": "\v"}


def parse_number(token: Token) -> ast.Number:
    if token.text.isdigit() and token.text[0] != "0" and len(token.text) < 10:  # fast path
        return ast.Number(token.span, int(token.text), "", True)
    text = token.text.lower().replace("#inf", "e999")
    hexadecimal = text.startswith("0x")
    try:
        if "p" in text if hexadecimal else ("." in text or "e" in text or text[-1] in "fh"):
            digits = text.rstrip("fhl")
            if text[len(digits) :] in _FLOAT_SUFFIXES:
                value = float.fromhex(digits) if hexadecimal else float(digits)
                node = ast.Number(token.span, value, text[len(digits) :], not hexadecimal)
                node.digits = digits
                return node
        else:
            digits = text.rstrip("ulz")
            base = 16 if hexadecimal else 2 if text.startswith("0b") else 8 if text[0] == "0" else 10
            if text[len(digits) :] in _INTEGER_SUFFIXES:
                if int(digits, base) >= 2**64:
                    raise create_error("bad-token", "this integer does not fit in 64 bits", token.span)
                return ast.Number(token.span, int(digits, base), text[len(digits) :], base == 10)
    except ValueError, OverflowError:
        pass
    raise create_error("bad-token", f"`{token.text}` is not a number", token.span)


def parse_exact_float(digits: str) -> Decimal | Fraction:
    """Return the unrounded value of a finite, non-zero float literal."""
    if not digits.startswith("0x"):
        return Decimal(digits)
    mantissa, _, exponent = digits.partition("p")
    integer, _, fraction = mantissa.partition(".")
    return int(integer + fraction, 16) * Fraction(2) ** (int(exponent) - 4 * len(fraction))


def unquote_literal(token: Token) -> str:
    text = token.text[1:-1]
    return re.sub(r"\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,4})|(.))", _decode_escape, text) if "\\" in text else text


def _decode_escape(match: re.Match[str]) -> str:
    octal, hexadecimal, character = match.groups()
    return _ESCAPES.get(character, character) or chr(int(octal, 8) if octal else int(hexadecimal, 16))
