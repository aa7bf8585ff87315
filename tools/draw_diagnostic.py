"""Writes docs/diagnostic.svg: the diagnostic for the README's kernel with `group` bound to the thread index."""

import re
from io import StringIO
from pathlib import Path

from rich.console import CONSOLE_SVG_FORMAT, Console

import coopdsl
from coopdsl.diagnostics.pretty import render_diagnostic

ROOT = Path(__file__).resolve().parent.parent
kernel = re.findall(r"(?s)```slang\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"))[0]
console = Console(record=True, width=132, file=StringIO(), force_terminal=True)
try:
    coopdsl.compile(kernel.replace("SV_GroupID", "SV_DispatchThreadID"), filename="gemm.slang")
except coopdsl.CompileError as error:
    console.print(render_diagnostic(error.diagnostics[0]), end="")
without_web_fonts = re.sub(r"(?s)@font-face \{\{.*?\}\}\s*", "", CONSOLE_SVG_FORMAT)
console.save_svg(str(ROOT / "docs" / "diagnostic.svg"), title="coopc gemm.slang", code_format=without_web_fonts)
