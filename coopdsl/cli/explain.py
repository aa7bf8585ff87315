"""`coopc explain`"""

import textwrap

from coopdsl.checks.explanations import Explanation, read_explanations
from coopdsl.cli import common
from coopdsl.diagnostics import find_closest_name
from coopdsl.diagnostics.codes import CODES


def main(arguments: list[str]) -> int:
    parser = common.create_parser("coopc explain", "Explain a rule, with a failing and a fixed program.")
    parser.add_argument("rule", nargs="?", metavar="CODE", help="such as E0501 or divergent (default: list them all)")
    query = parser.parse_args(arguments).rule
    explanations = read_explanations()
    if query is None:
        print("\n".join(explanation.title for explanation in explanations.values()))
        return 0
    # A code's letter may be left out: no two codes share a number.
    number = query.upper().lstrip("EW").zfill(4)
    name = next((name for name, code in CODES.items() if code[1:] == number or name == query.lower()), None)
    if name not in explanations:
        suggestion = find_closest_name(query, CODES)
        parser.error(
            f"there is no rule `{query}`; "
            + (f"did you mean `{suggestion}`?" if suggestion else "`coopc explain` lists them")
        )
    print(_format_explanation(explanations[name]), end="")
    return 0


def _format_explanation(explanation: Explanation) -> str:
    sections = [explanation.title + "\n"]
    sections += [textwrap.fill(text, 100, break_on_hyphens=False) + "\n" for text in explanation.paragraphs]
    for label, example in explanation.get_labelled_examples():
        sections += [label + "\n", *(textwrap.indent(text, "    ") for _, text in example.get_listings())]
    return "\n".join(sections)
