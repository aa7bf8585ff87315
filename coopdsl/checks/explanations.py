"""Reads explanations.toml: each rule's reason, with a failing and a fixed example."""

import os
import re
import textwrap
import tomllib
from collections.abc import Mapping
from typing import Any, NamedTuple

from coopdsl.diagnostics.codes import CODES, UNDEFINED_BEHAVIOUR

PROGRAM_FILE_NAME = "kernel.slang"
DEFAULT_COMMAND = f"coopc {PROGRAM_FILE_NAME}"
_WARNING_ONLY_RULES = ("data-race", "discarded-result")
_PARAMETERS = frozendict({"thread": "uint thread : SV_GroupIndex", "group": "uint3 group : SV_GroupID"})


class Example(NamedTuple):
    files: dict[str, str]
    command: str
    encoding: str

    def get_listings(self) -> list[tuple[str, str]]:
        """Return the language and text of each file, and of the command unless it is the default."""
        listings = [
            ("slang", text) if name == PROGRAM_FILE_NAME else ("text", f"{name}:\n{text}")
            for name, text in self.files.items()
        ]
        return listings + [("sh", self.command + "\n")] * (self.command != DEFAULT_COMMAND)


class Explanation(NamedTuple):
    """`examples` has the failing and the fixed example, or is empty if no program can cause the diagnostic."""

    name: str
    reason: str
    examples: list[Example]
    diff: str  # from the failing example to the fixed one, without the common declarations

    @property
    def title(self) -> str:
        return f"{CODES[self.name]} {self.name}"

    @property
    def can_be_suppressed(self) -> bool:
        return self.name in UNDEFINED_BEHAVIOUR or CODES[self.name][0] == "W"

    @property
    def paragraphs(self) -> list[str]:
        suppression = f'`--allow {self.name}` or `[allow("{self.name}")]` suppresses this rule.'
        return [self.reason] + [suppression] * self.can_be_suppressed

    def get_labelled_examples(self) -> list[tuple[str, Example]]:
        failing_label = (
            "This warns:" if CODES[self.name][0] == "W" or self.name in _WARNING_ONLY_RULES else "This fails:"
        )
        return list(zip((failing_label, "Fixed:"), self.examples, strict=False))


def _load_toml() -> dict[str, Any]:
    with open(os.path.join(os.path.dirname(__file__), "explanations.toml"), "rb") as file:
        return tomllib.load(file)


def list_common_declarations() -> list[str]:
    return list(_load_toml()["common_declarations"].values())


def read_explanations() -> dict[str, Explanation]:
    """Return the explanations by rule name, in order of their codes."""
    data = _load_toml()
    explanations = {}
    for name in sorted(data["rules"], key=lambda name: CODES[name][1:]):
        entry = data["rules"][name]
        examples = [_build_example(entry, data["common_declarations"], sign) for sign in "-+" if "body" in entry]
        explanations[name] = Explanation(name, entry["reason"], examples, _build_diff(entry) if examples else "")
    return explanations


def _build_example(entry: Mapping[str, Any], common_declarations: Mapping[str, str], sign: str) -> Example:
    def select_diff_side(text: str) -> str:
        lines = [line for line in text.splitlines() if line[0] == sign or line[0] not in "-+"]
        return "".join(line.removeprefix(sign) + "\n" for line in lines)

    declarations, body = select_diff_side(entry.get("declarations", "")), select_diff_side(entry["body"])
    identifiers = set(re.findall(r"\w+", declarations + body))
    preamble = "".join(line + "\n" for name, line in common_declarations.items() if name in identifiers) + declarations
    preamble = "using namespace linalg;\n" * ("CoopMat" in preamble) + preamble
    parameters = ", ".join(text for name, text in _PARAMETERS.items() if name in identifiers)
    numthreads = select_diff_side(entry.get("threads", "[numthreads(32, 1, 1)]"))
    separator = "" if preamble.endswith("]\n") else "\n"
    program = f"{preamble}{separator}{numthreads}void main({parameters})\n{{\n{textwrap.indent(body, '    ')}}}\n"
    files = {
        PROGRAM_FILE_NAME: program,
        **{name: select_diff_side(text) for name, text in entry.get("files", {}).items()},
    }
    encoding = entry.get("failing_encoding", "utf-8") if sign == "-" else "utf-8"
    return Example(files, select_diff_side(entry.get("command", DEFAULT_COMMAND)).strip(), encoding)


def _build_diff(entry: Mapping[str, Any]) -> str:
    def format_diff_lines(text: str, prefix: str = "") -> list[str]:
        lines = [line if line[0] in "-+" else f" {line}" for line in text.splitlines()]
        return [line[0] + prefix + line[1:] for line in lines]

    lines = (
        format_diff_lines(entry.get("declarations", ""))
        + format_diff_lines(entry.get("threads", ""))
        + format_diff_lines(entry["body"], "    ")
    )
    for name, text in entry.get("files", {}).items():
        lines += [f" // {name}", *format_diff_lines(text)]
    return "".join(line + "\n" for line in lines + format_diff_lines(entry.get("command", ""), "$ "))
