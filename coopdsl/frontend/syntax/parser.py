"""Runs the LALR tables over tokens."""

from collections.abc import Callable
from functools import cache
lazy from typing import Any

from coopdsl.diagnostics import CompileAbort, DiagnosticSink, create_error
from coopdsl.diagnostics.source import Span
from coopdsl.frontend.syntax import ast
from coopdsl.frontend.syntax.actions import declarations, expressions, lists, statements
from coopdsl.frontend.syntax.brackets import RESERVED_WORDS, classify_tokens
from coopdsl.frontend.syntax.lexer import Token
from coopdsl.frontend.syntax.tables import END, load_tables
from coopdsl.support import limits
lazy from coopdsl.frontend.syntax.recovery import recover_from_error
lazy from coopdsl.frontend.syntax.syntax_errors import create_syntax_error

_ACTIONS_BY_ALIAS = vars(lists) | vars(expressions) | vars(declarations) | vars(statements)
_ROWS, _NAMED_RULES, _START_STATES, KEYWORDS = load_tables()
_RULES: list[tuple[str, int, Callable[..., Any] | None]] = [
    (name, length, _ACTIONS_BY_ALIAS[action] if action else None) for name, length, action in _NAMED_RULES
]
_ACCEPT = len(_ROWS)
_FALLBACK_KINDS = {
    "GENERIC_OPEN": "<",
    "GENERIC_CLOSE": ">",
    "CAST_OPEN": "(",
    "LAMBDA_OPEN": "(",
    "TYPE_NAME": "NAME",
    "INSTANCE_NAME": "NAME",
    "POINTER_STAR": "*",
    **dict.fromkeys(KEYWORDS - RESERVED_WORDS, "NAME"),
}
_MAX_STACK_DEPTH = 8 * limits.MAX_NESTING_DEPTH  # a level of nesting holds up to eight symbols


def parse_file(tokens: list[Token], end: Span, report: DiagnosticSink) -> tuple[list[ast.Statement], bool]:
    """Return the file's declarations, and whether they are complete: error recovery may drop some."""
    parser = Parser(tokens, end, "start")
    try:
        return ast.flatten_statements(parser.parse_tokens()), True
    except CompileAbort as abort:
        return recover_from_error(parser, abort, report)


def parse_expression(tokens: list[Token], end: Span) -> ast.Expression:
    expression: ast.Expression = Parser(tokens, end, "expression").parse_tokens()
    return expression


@cache
def _skip_unit_reductions(parent_state: int, name: str, kind: str) -> int:
    """Return the state after all unit reductions without an action, such as those between precedence levels."""
    state = _ROWS[parent_state][name]
    step = _ROWS[state].get(kind, 0)
    return (
        _skip_unit_reductions(parent_state, _RULES[~step][0], kind) if step < 0 and _RULES[~step][2] is None else state
    )


class Parser:
    def __init__(self, tokens: list[Token], end: Span, start: str) -> None:
        self.tokens = classify_tokens([*tokens, Token(END, "", tokens[-1].span if tokens else end, True)], KEYWORDS)
        self.position = 0
        self.states = [_START_STATES[start]]
        self.values: list[Any] = []

    def parse_tokens(self) -> Any:
        rows, rules, states, values, tokens = _ROWS, _RULES, self.states, self.values, self.tokens
        state = states[-1]
        for self.position in range(self.position, len(tokens)):  # noqa: B020
            token = tokens[self.position]
            kind = token.kind
            while True:
                step = rows[state].get(kind)
                if step is None:
                    step = rows[state].get(_FALLBACK_KINDS.get(kind, ""))
                    if step is None:
                        states[-1] = state
                        raise create_syntax_error(self)
                if step >= 0:
                    break
                name, length, action = rules[~step]
                if action:
                    states[-1] = state
                    if length == 1:
                        values[-1] = action(values[-1])
                    elif length:
                        values[-length] = action(*values[-length:])
                        del states[1 - length :], values[1 - length :]
                    else:
                        values.append(action())
                        states.append(state)
                state = _skip_unit_reductions(states[-2], name, kind)
            if step == _ACCEPT:
                break
            states[-1] = state
            states.append(state := step)
            values.append(token)
            if len(states) > _MAX_STACK_DEPTH:
                raise create_error("limit", f"the code nests more than {limits.MAX_NESTING_DEPTH} deep", token.span)
        return values[0]

    def can_accept(self, kind: str) -> bool:
        states = self.states[:]
        while (step := _ROWS[states[-1]].get(kind)) is not None and step < 0:
            name, length, _ = _RULES[~step]
            del states[len(states) - length :]
            states.append(_ROWS[states[-1]][name])
        return step is not None

    def is_expecting(self, rule: str) -> bool:
        """Return whether the parser is in a list of `rule`, between two items."""
        return (
            f"<{rule}>" in _ROWS[self.states[-1]]
            and bool(self.values)
            and (self.can_accept("}") or self.can_accept(END))
        )
