"""Builds the LALR tables from `grammar.lark` and caches them, since importing Lark takes longer than a compile."""

from sys import intern
lazy from typing import Any

lazy from lark import Lark
lazy from lark.parsers.lalr_analysis import Shift

from coopdsl.support.package_data import get_resource_path, load_or_build

END = "END"

# A row maps a terminal to a state to shift to, or to the complement of a rule to reduce by; and a rule's name to the
# state that follows it. A rule is its name, its length and its action ("" passes the only symbol on).
type Row = dict[str, int]
type Rule = tuple[str, int, str]
type Tables = tuple[list[Row], list[Rule], dict[str, int], frozenset[str]]


def load_tables() -> Tables:
    """The rows, the rules, the first state of each start symbol, and the keywords."""
    tables: Tables = load_or_build("grammar", [get_resource_path("grammar.lark"), __file__], build_tables)
    return tables


def build_tables() -> Tables:
    with open(get_resource_path("grammar.lark"), encoding="utf-8") as file:
        lark = Lark(file.read(), parser="lalr", lexer="basic", start=["start", "expression"])
    table: Any = lark.parse_interactive(start="start").parser_state.parse_conf.parse_table
    spelling = {terminal.name: terminal.pattern.value for terminal in lark.terminals} | {"$END": END}

    def get_symbol_name(name: str, is_terminal: bool) -> str:
        # A rule may share its name with a keyword.
        return intern(spelling.get(name, str(name)) if is_terminal else f"<{name}>")

    rule_indices = {rule: index for index, rule in enumerate(lark.rules)}
    rule_names = {rule.origin.name for rule in lark.rules}
    rules = [(get_symbol_name(r.origin.name, False), len(r.expansion), str(r.alias or "")) for r in lark.rules]
    rows = [
        {
            get_symbol_name(name, name not in rule_names): target if action is Shift else ~rule_indices[target]
            for name, (action, target) in table.states[state].items()
        }
        for state in range(len(table.states))
    ]
    accept = len(rows)
    for state in table.end_states.values():
        rows[state][END] = accept
    starts = {str(name): state for name, state in table.start_states.items()}
    return rows, rules, starts, frozenset(word for word in spelling.values() if word.isidentifier() and word != END)
