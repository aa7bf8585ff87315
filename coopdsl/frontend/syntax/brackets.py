"""Reclassifies the tokens that LALR(1) cannot disambiguate, before parsing: see the top of `grammar.lark`.

There is no symbol table. An ambiguous name is classified by its other uses in the file.
"""

from functools import cached_property

from coopdsl.diagnostics.source import join_spans
from coopdsl.frontend.syntax.lexer import Token

RESERVED_WORDS: frozenset[str] = frozenset(
    "if else for while do switch case default break continue return struct enum typedef typealias "
    "namespace using static const groupshared uniform constexpr static_assert __attribute__ "
    "__target_switch".split()
)
_CONTEXTUAL_KEYWORDS = frozenset(
    "let var local global kernel module property func precise defer export is as coherent readonly writeonly restrict "
    "each expand some dyn optional".split()
)
GLOBAL_SCOPE_NAME = "__outermost"
_POINTER_QUALIFIERS = ("const", "restrict", "__restrict", "__restrict__")
_NORMALISED_SPELLINGS = frozenset({"unsigned", "long", "::", "constant", "__constant", "expand", *_POINTER_QUALIFIERS})
_C_INTEGERS = ("char", "short", "int", "long")
_GENERIC_KEYWORDS = ("__generic", "extension", "__init", "__subscript")
_CLOSERS = {")": "(", "]": "[", "}": "{"}
_GENERIC_TERMINATORS = frozenset({";", "{", "&&", "||", "+=", "-=", "*=", "/=", "=>"})
_LOW_PRECEDENCE_OPERATORS = frozenset({",", "&", "|", "^", "==", "!=", "?", ":"})
_OPERAND_START_KINDS = frozenset({"NUMBER", "CHARACTER", "-", "+", "!", "~", "++", "--"})
_STATEMENT_PREDECESSORS = frozenset(
    "{ } ; ) ] : else do defer static const constexpr groupshared uniform precise volatile row_major "
    "column_major local __local global __global some dyn no_diff".split()
)
_ATTRIBUTE_SUCCESSORS = RESERVED_WORDS | {"public", "export", "kernel", "__kernel", "__init", "cbuffer", "func"}
_PATH_KEYWORDS = frozenset(["import", "__import", "__include", "module", "implementing", "namespace"])
_BUILTIN_TYPE_NAMES = frozenset(
    "bool int uint half float double vector matrix BFloat16 FloatE4M3 FloatE5M2 TFloat32 char uchar short "
    "ushort long ulong This".split()
)
_BRACKET_RELEVANT_KINDS = (
    frozenset(["(", "[", "{", ")", "]", "}", "<", ">", ">>", ">=", ">>=", "=", "*"])
    | _GENERIC_TERMINATORS
    | _LOW_PRECEDENCE_OPERATORS
)


def classify_tokens(tokens: list[Token], keywords: frozenset[str]) -> list[Token]:
    """`tokens` must end with END. `keywords` outside RESERVED_WORDS may also be used as names."""
    for index, token in enumerate(tokens):
        if token.text in keywords and (
            token.text not in _CONTEXTUAL_KEYWORDS or tokens[index + 1].kind in ("NAME", "{")
        ):
            token.kind = token.text
    tokens = _normalise_spellings(tokens, keywords - RESERVED_WORDS)
    classifier = _Classifier(tokens, keywords - RESERVED_WORDS)
    classifier.pair_brackets()
    classifier.mark_types()
    return classifier.tokens


def _normalise_spellings(tokens: list[Token], soft_keywords: frozenset[str]) -> list[Token]:
    """Rewrite spellings that the grammar omits, such as C's `unsigned int` and `long long`, and a leading `::`."""
    output: list[Token] = []
    copied_count = 0
    for index in [index for index, token in enumerate(tokens) if token.text in _NORMALISED_SPELLINGS]:
        if index < copied_count:
            continue
        before, token, after = tokens[index - 1], tokens[index], tokens[index + 1]
        output += tokens[copied_count:index]
        copied_count = index + 1
        if token.kind == "::" and before.kind not in ("NAME", ">", ">>") and before.kind not in soft_keywords:
            output.append(Token("NAME", GLOBAL_SCOPE_NAME, token.span, token.starts_line))
        elif token.text == "unsigned":
            has_base = after.text in _C_INTEGERS
            span = join_spans(token.span, after.span) if has_base else token.span
            token = Token("NAME", f"u{after.text if has_base else 'int'}", span, token.starts_line)
            copied_count += has_base
        elif token.text == before.text == "long" or (
            token.text in _POINTER_QUALIFIERS and before.text in ("*", "const") and after.kind == "NAME"
        ):
            continue
        elif token.text.endswith("constant") and after.kind in ("NAME", "const") and not after.starts_line:
            token.kind = token.text = "const"
        elif token.text == "expand" and after.kind == "(" and tokens[index + 2].kind == "each":
            token.kind = "expand"
        output.append(token)
    return output + tokens[copied_count:]


class _Classifier:
    def __init__(self, tokens: list[Token], soft_keywords: frozenset[str]) -> None:
        self.input_tokens = tokens
        self.name_kinds = soft_keywords | {"NAME"}
        self.tokens: list[Token] = []
        self.matching_bracket: dict[int, int] = {}

    def pair_brackets(self) -> None:
        """Copies the tokens, splitting a `>>` or `>=` that closes generic arguments."""
        output = self.tokens
        enclosing: list[tuple[int, list[int]]] = []
        open_angles: list[int] = []  # each `<` at this depth that may open generic arguments
        last_low_precedence = -1
        for position, token in enumerate(self.input_tokens):
            kind = token.kind
            if kind in _BRACKET_RELEVANT_KINDS:
                index = len(output)
                if kind in ("(", "[", "{"):
                    enclosing.append((index, [] if kind == "{" else open_angles))
                    open_angles = []
                elif kind in _CLOSERS:
                    if enclosing and output[enclosing[-1][0]].kind == _CLOSERS[kind]:
                        opener, open_angles = enclosing.pop()
                        self.matching_bracket[opener] = index
                elif kind == "<":
                    if index and output[index - 1].kind in self.name_kinds:
                        open_angles.append(index)
                elif kind[0] == ">":
                    if open_angles and self._close_generics(
                        token, self.input_tokens[position + 1], open_angles, last_low_precedence
                    ):
                        continue
                elif kind in _LOW_PRECEDENCE_OPERATORS:
                    last_low_precedence = index
                elif kind in _GENERIC_TERMINATORS or (
                    kind == "=" and open_angles and not self._is_generic_declaration(open_angles[-1])
                ):
                    open_angles.clear()
            output.append(token)

    def _is_generic_declaration(self, opener: int) -> bool:
        before = self.tokens[opener - 2].kind if opener >= 2 else ""
        return self.tokens[opener - 1].text in _GENERIC_KEYWORDS or before in (
            "NAME", "GENERIC_CLOSE", "struct", "interface", "typealias", "func",
        )  # fmt: skip

    def _close_generics(self, token: Token, following: Token, open_angles: list[int], last_low_precedence: int) -> bool:
        closer_count = token.kind.count(">")
        if len(open_angles) < closer_count:
            return False
        outermost = open_angles[-closer_count]
        ends_in_equals = token.kind[-1] == "="
        if following.kind in _OPERAND_START_KINDS and not ends_in_equals:
            return False
        is_ambiguous = ends_in_equals or (
            last_low_precedence > outermost and (following.kind in ("(", "*", *self.name_kinds))
        )
        is_adjacent = following.kind == "(" and self.tokens[outermost - 1].span[2] == self.tokens[outermost].span[1]
        is_call = is_adjacent and token.span[2] == following.span[1]  # `a<b, c>(d)` without spaces is a call
        is_shift = token.kind == ">>" and following.kind in self.name_kinds and self._is_value(open_angles[-1] - 1)
        if (is_ambiguous or is_shift) and not is_call and not self._is_generic_declaration(outermost):
            if self._is_value(outermost - 1):
                return False
        source, start, end = token.span
        for offset in range(closer_count):
            opener = open_angles.pop()
            self.tokens[opener].kind = "GENERIC_OPEN"
            self.matching_bracket[opener] = len(self.tokens)
            span = (source, start + offset, start + offset + 1) if end - start == len(token.text) else token.span
            self.tokens.append(Token("GENERIC_CLOSE", ">", span))
        if ends_in_equals:
            self.tokens.append(Token("=", "=", token.span))
        return True

    def _is_value(self, index: int) -> bool:
        name = self.tokens[index].text
        if index and self.tokens[index - 1].kind == "." and not name.strip("xyzwrgba"):
            return True
        return name in self._bare_names and not self._is_type(name)

    def _is_type(self, name: str) -> bool:
        is_type_like = (
            name in self._declared_types or name.endswith("_t") or name.rstrip("1234x") in _BUILTIN_TYPE_NAMES
        )
        return is_type_like and name not in self._variable_names

    @cached_property
    def _variable_names(self) -> set[str]:
        """Names that are declared as variables or parameters somewhere, as `T` is in `uint T;`."""
        names = set()
        in_typedef = False
        for before, token, after in zip(self.input_tokens, self.input_tokens[1:], self.input_tokens[2:], strict=False):
            in_typedef = before.kind == "typedef" or (in_typedef and before.kind != ";")
            follows_a_type = before.kind in ("NAME", "TYPE_NAME", "let", "var")
            follows_a_type |= before.kind == "," and after.kind == "=" and token.text not in self._declared_types
            if follows_a_type and not in_typedef and after.text in ("=", ";", ",", ")", ":", ">"):
                names.add(token.text)
        return names

    @cached_property
    def _bare_names(self) -> set[str]:
        """Names that occur somewhere without `<` or `(` after them, and so are not generics."""
        names = set()
        in_path = False
        for token, after in zip(self.input_tokens, self.input_tokens[1:], strict=False):
            in_path = token.kind in _PATH_KEYWORDS or (in_path and token.kind not in (";", "{"))
            if not in_path and after.text not in ("<", "("):
                names.add(token.text)
        return names

    @cached_property
    def _declared_types(self) -> set[str]:
        """Names of types, of type parameters and of generic functions."""
        names = set()
        in_typedef = in_parameters = False
        for before, token, after in zip(self.input_tokens, self.input_tokens[1:], self.input_tokens[2:], strict=False):
            in_typedef = before.kind == "typedef" or (in_typedef and before.kind != ";")
            declares_generics = after.text == "<" and before.kind in ("NAME", "struct", "typealias")
            if (
                declares_generics
                or before.kind in ("struct", "enum", "class", "typealias", "typename")
                or (in_typedef and after.kind == ";")
                or (in_parameters and before.text in ("<", ",") and after.text in (":", ",", ">", "="))
            ):
                names.add(token.text)
            in_parameters = declares_generics or before.text == "__generic" or (in_parameters and token.text != ">")
        return names

    def mark_types(self) -> None:
        tokens = self.tokens
        before = Token(";", ";", tokens[0].span)
        for index, token in enumerate(tokens):
            kind = token.kind
            if kind == "NAME":
                if before.kind == "}" and self._is_instance_name(index):
                    token.kind = "INSTANCE_NAME"
                elif (
                    before.kind in _STATEMENT_PREDECESSORS
                    or token.starts_line  # the line before may lack its `;`
                    or (before.kind == "(" and tokens[index - 2].kind == "for")
                ):
                    end = self._find_type_end(index)
                    if tokens[end].kind in self.name_kinds and (
                        tokens[end - 1].kind != "*" or tokens[end + 1].kind in ("=", ";", ",", "[")
                    ):
                        token.kind = "TYPE_NAME"
            elif kind == "(":
                if index in self.matching_bracket:
                    if tokens[self.matching_bracket[index] + 1].kind == "=>":
                        token.kind = "LAMBDA_OPEN"
                    elif before.kind != "NAME" and self._is_cast(index):
                        token.kind = "CAST_OPEN"
            elif kind == "*" and tokens[index + 1].kind in (")", ",", "GENERIC_CLOSE"):
                token.kind = "POINTER_STAR"
            elif kind == "[" and token.starts_line and tokens[index + 1].kind in ("NAME", "["):
                if tokens[self._skip_brackets(index)].kind in ("NAME", *_ATTRIBUTE_SUCCESSORS):
                    token.kind = "ATTRIBUTE_OPEN"
            before = token

    def _skip_brackets(self, index: int) -> int:
        while self.tokens[index].kind == "[" and index in self.matching_bracket:
            index = self.matching_bracket[index] + 1
        return index

    def _is_instance_name(self, index: int) -> bool:
        """Return whether the name declares a variable, as in `struct S { } s;`, rather than starting a statement."""
        return self.tokens[self._skip_brackets(index + 1)].kind in (";", "=") and not self.tokens[index].starts_line

    def _find_type_end(self, index: int) -> int:
        """Return the index after the type that would start with the name at `index`."""
        tokens = self.tokens
        index += 1
        while True:
            kind = tokens[index].kind
            if kind in (".", "::") and tokens[index + 1].kind == "NAME":
                index += 2
            elif kind in ("GENERIC_OPEN", "[") and index in self.matching_bracket:
                index = self.matching_bracket[index] + 1
            elif kind == "__attribute__" and index + 1 in self.matching_bracket:
                index = self.matching_bracket[index + 1] + 1
            elif kind == "*":
                index += 1
            else:
                return index

    def _is_cast(self, opener: int) -> bool:
        first = opener + 1 + (self.tokens[opener + 1].kind in ("const", "volatile", "global", "__global"))
        closer = self.matching_bracket[opener]
        if self.tokens[first].kind != "NAME" or self._find_type_end(first) != closer:
            return False
        last, following = self.tokens[closer - 1], self.tokens[closer + 1].kind
        if following == "(" and self.tokens[closer + 2].kind == ")":  # `(f)()`, unless it starts a lambda
            return self.tokens[closer + 3].kind == "=>"
        if following in ("NUMBER", "CHARACTER", "(", "!", "~") or following in self.name_kinds:
            return True
        return following in ("-", "+", "*", "&", "++", "--") and (
            last.kind in ("*", "GENERIC_CLOSE") or (last.kind == "NAME" and self._is_type(last.text))
        )
