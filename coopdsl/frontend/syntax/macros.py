"""Macro definitions and their expansion, on tokens."""

from operator import attrgetter

from coopdsl.diagnostics import create_error, format_count
from coopdsl.diagnostics.source import Source, Span, join_spans
from coopdsl.frontend.syntax.lexer import Token, tokenise_source
from coopdsl.support import limits

_VARIADIC = "__VA_ARGS__"
_NON_EXPANDABLE = "FINISHED_NAME"  # a macro's name within its own expansion; it is never expanded
_END_OF_MACRO = "END_OF_MACRO"
_BUILTIN_MACROS = ("__LINE__", "__FILE__")


class Macro:
    def __init__(self, parameters: list[str] | None, body: list[Token]) -> None:
        self.parameters = parameters
        self.body = body


class MacroTable:
    def __init__(self) -> None:
        self.defined: dict[str, Macro] = dict.fromkeys(_BUILTIN_MACROS, Macro(None, []))
        self.line_offsets: dict[Source, int] = {}  # set by `#line`
        self._active: set[str] = set()
        self._expanded_token_count = 0
        self._depth = 0

    def define_macro(self, name: Token, operands: list[Token]) -> None:
        """`operands` are the tokens after the name on a `#define` line."""
        if not (operands and operands[0].kind == "(" and operands[0].span[1] == name.span[2]):
            self.defined[name.text] = Macro(None, operands)
            return
        closer_index = next((index for index, token in enumerate(operands) if token.kind == ")"), 0)
        parameter_tokens, body = operands[1:closer_index], operands[closer_index + 1 :]
        if [token.kind for token in parameter_tokens[-2:]] == ["NAME", "..."]:  # `args...` names the variadic parameter
            alias = parameter_tokens.pop(-2).text
            body = [Token(token.kind, _VARIADIC, token.span) if token.text == alias else token for token in body]
        if not closer_index or any(
            token.kind not in ((",",) if index % 2 else ("NAME", "...")) for index, token in enumerate(parameter_tokens)
        ):
            raise create_error("bad-macro", f"the parameters of `{name.text}` are not a list of names", name.span)
        parameters = [_VARIADIC if token.kind == "..." else token.text for token in parameter_tokens[::2]]
        self.defined[name.text] = Macro(parameters, body)

    def count_expanded_tokens(self, token_count: int, span: Span) -> None:
        self._expanded_token_count += token_count + 1
        if self._expanded_token_count > limits.MAX_EXPANDED_TOKENS:
            raise create_error(
                "limit", f"macros and includes expand to more than {limits.MAX_EXPANDED_TOKENS:,} tokens", span
            )

    def expand_tokens(self, tokens: list[Token]) -> list[Token]:
        if self.defined.keys().isdisjoint(map(attrgetter("text"), tokens)):
            return tokens
        output = self._expand_recursively(tokens)
        for token in output:
            if token.kind == _NON_EXPANDABLE:
                token.kind = "NAME"
        return output

    def _expand_recursively(self, tokens: list[Token]) -> list[Token]:
        defined = self.defined
        output = []
        pending = tokens[::-1]
        while pending:
            token = pending.pop()
            if token.text not in defined or token.kind == _NON_EXPANDABLE:
                output.append(token)
            elif token.kind == _END_OF_MACRO:
                self._active.discard(token.text)
            elif token.text in self._active:
                output.append(Token(_NON_EXPANDABLE, token.text, token.span, token.starts_line))
            elif (replacement := self._expand_macro(token, pending)) is None:
                output.append(token)
            else:
                self.count_expanded_tokens(len(replacement), token.span)
                if replacement:
                    replacement[0].starts_line = token.starts_line
                self._active.add(token.text)
                pending.append(Token(_END_OF_MACRO, token.text, token.span))
                pending += reversed(replacement)
        return output

    def _expand_macro(self, name: Token, pending: list[Token]) -> list[Token] | None:
        if name.text == "__LINE__":
            source, start, _ = name.span
            return [Token("NUMBER", str(source.get_position(start)[0] + self.line_offsets.get(source, 0)), name.span)]
        if name.text == "__FILE__":
            return [_create_string_token(name.span[0].name, name.span)]
        macro = self.defined[name.text]
        if macro.parameters is None:
            return self._substitute_arguments(macro.body, {}, name.span)
        following = next((token for token in reversed(pending) if token.kind != _END_OF_MACRO), None)
        if following is None or following.kind != "(":
            return None
        arguments, span = self._parse_arguments(name, macro.parameters, pending)
        return self._substitute_arguments(macro.body, arguments, span)

    def _parse_arguments(
        self, name: Token, parameters: list[str], pending: list[Token]
    ) -> tuple[dict[str, list[Token]], Span]:
        arguments: list[list[Token]] = [[]]
        variadic = parameters[-1:] == [_VARIADIC]
        depth = 0
        while True:
            if not pending:
                raise create_error("bad-macro", f"the arguments of `{name.text}` have no closing `)`", name.span)
            token = pending.pop()
            depth += (token.kind == "(") - (token.kind == ")")
            if token.kind == _END_OF_MACRO:
                self._active.discard(token.text)
            elif depth == 0:
                break
            elif depth == 1 and token.kind == "," and not (variadic and len(arguments) == len(parameters)):
                arguments.append([])
            elif depth > 1 or token.kind != "(":
                arguments[-1].append(token)
        span = join_spans(name.span, token.span)
        self.count_expanded_tokens(sum(map(len, arguments)), span)
        if variadic and len(arguments) == len(parameters) - 1:
            arguments.append([])
        if len(arguments) != len(parameters) and (parameters or arguments != [[]]):
            message = f"macro `{name.text}` takes {format_count(len(parameters), 'argument')}, but got {len(arguments)}"
            raise create_error("bad-macro", message, span)
        return dict(zip(parameters, arguments, strict=False)), span

    def _substitute_arguments(
        self, body: list[Token], arguments: dict[str, list[Token]], use_span: Span
    ) -> list[Token]:
        """Tokens of the body take the span of the macro's use; arguments keep their own."""
        output: list[Token] = []
        expanded: dict[str, list[Token]] = {}
        left_is_empty = True
        for index, token in enumerate(body):
            before = body[index - 1].kind if index else ""
            after = body[index + 1] if index + 1 < len(body) else None
            if token.kind == "##" or (token.kind == "#" and after and after.text in arguments):
                continue
            if token.text not in arguments:
                replacement = [Token(token.kind, token.text, use_span)]
            elif before == "#":
                replacement = [_create_string_token(format_tokens(arguments[token.text]), use_span)]
            elif before == "##" or (after and after.kind == "##"):
                replacement = copy_tokens(arguments[token.text])
            else:
                if token.text not in expanded:
                    expanded[token.text] = self._expand_argument(arguments[token.text], use_span)
                replacement = copy_tokens(expanded[token.text])
            if before == "##" and not left_is_empty:
                if token.text == _VARIADIC and output[-1].kind == ",":
                    del output[len(output) - (not replacement) :]  # `, ## `, ## __VA_ARGS__` drops a trailing comma
                elif replacement:
                    replacement[:1] = _paste_tokens(output.pop().text + replacement[0].text, use_span)
            left_is_empty = not replacement and (left_is_empty or before != "##" or not output)
            output += replacement
            if len(output) > limits.MAX_EXPANDED_TOKENS:
                self.count_expanded_tokens(len(output), use_span)
        return output

    def _expand_argument(self, tokens: list[Token], use_span: Span) -> list[Token]:
        self._depth += 1
        if self._depth > limits.MAX_NESTING_DEPTH:
            raise create_error("limit", f"macro calls nest more than {limits.MAX_NESTING_DEPTH} deep", use_span)
        try:
            return self._expand_recursively(tokens)
        finally:
            self._depth -= 1


def copy_tokens(tokens: list[Token]) -> list[Token]:
    """Later stages mutate `kind`, so a token object must not occur twice in the output."""
    return [Token(token.kind, token.text, token.span, token.starts_line) for token in tokens]


def format_tokens(tokens: list[Token]) -> str:
    """The tokens as text, with a space wherever the source had a gap."""
    return "".join(
        (" " if index and token.span[1] != tokens[index - 1].span[2] else "") + token.text
        for index, token in enumerate(tokens)
    )


def _create_string_token(text: str, span: Span) -> Token:
    if len(text) > limits.MAX_TOKEN_LENGTH:
        raise create_error("limit", f"`#` makes a string of more than {limits.MAX_TOKEN_LENGTH:,} characters", span)
    return Token("STRING", '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"', span)


def _paste_tokens(text: str, span: Span) -> list[Token]:
    if len(text) > limits.MAX_TOKEN_LENGTH:
        raise create_error("limit", f"`##` makes a token of more than {limits.MAX_TOKEN_LENGTH:,} characters", span)
    return [Token(token.kind, token.text, span) for token in tokenise_source(Source("", text))]
