"""Renders errors for a notebook, through rich."""

from io import StringIO

from rich.console import Console

_HTML_TEMPLATE = '<pre style="font-family:monospace;line-height:normal">{code}</pre>'


def _render_to_console(renderable: object) -> Console:
    console = Console(file=StringIO(), record=True, force_jupyter=False, width=120, soft_wrap=True)
    console.print(renderable, end="")
    return console


def render_mimebundle(renderable: object) -> dict[str, str]:
    console = _render_to_console(renderable)
    html = console.export_html(clear=False, inline_styles=True, code_format=_HTML_TEMPLATE)
    return {"text/plain": console.export_text(), "text/html": html}


def render_ansi_lines(renderable: object) -> list[str]:
    return _render_to_console(renderable).export_text(styles=True).splitlines()
