"""The IR as text."""

from enum import Enum

from coopdsl.ir import Block, Const, Function, Global, Inst, Module, Value, ops
from coopdsl.ir.attributes import LoopHint
from coopdsl.ir.enums import GlobalKind
from coopdsl.ir.types import BOOL, I32, VOID, Scalar


def print_module(module: Module) -> str:
    printer = _Printer()
    for variable in module.globals:
        binding = f" set {variable.set} binding {variable.binding}" if variable.kind is GlobalKind.BUFFER else ""
        printer.lines.append(f"{variable.kind} @{variable.name}: {variable.type}{binding}")
    size = ", ".join(map(printer.format_value, module.local_size))
    printer.lines.append(f"kernel {module.entry.name} threads({size}) {{")
    printer.print_block(module.entry.body, "  ")
    return "\n".join([*printer.lines, "}", ""])


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.numbers: dict[Value, int] = {}

    def format_value(self, value: Value) -> str:
        if isinstance(value, Global):
            return f"@{value.name}"
        if not isinstance(value, Const):
            return f"%{self.numbers.setdefault(value, len(self.numbers))}"
        if value.type is BOOL or value.type is I32:
            return str(value.value).lower()
        if isinstance(value.type, Scalar) or value.value is None:
            return f"{value.type}({'' if value.value is None else value.value})"
        components = value.value if isinstance(value.value, tuple) else [value.value]
        return f"{value.type}({', '.join(map(self.format_value, components))})"

    def print_block(self, block: Block, indent: str) -> None:
        for inst in block:
            has_name = inst.type is not VOID or inst.op in (ops.LOOP, ops.REGION)
            line = indent + (f"{self.format_value(inst)} = " if has_name else "") + inst.op.name
            if attribute := self.format_attribute(inst.op.attribute, inst.attr):
                line += f"[{attribute}]"
            line += f" {', '.join(map(self.format_value, inst.args))}".rstrip()
            line += "" if inst.type is VOID else f" : {inst.type}"
            for index, inner in enumerate(inst.blocks):
                if index and not inner:
                    break
                params = ", ".join(f"{self.format_value(param)}: {param.type}" for param in inner.params)
                self.lines.append(f"{line}{' else' * index} {{" + (f" ({params})" if params else ""))
                self.print_block(inner, indent + "  ")
                line = indent + "}"
            self.lines.append(line)

    def format_attribute(self, name: str, value: object) -> str:
        """A flag is its name if it is set, and a named tuple is its fields. Absent values are omitted."""
        if value is None or isinstance(value, bool):
            return name if value else ""
        if isinstance(value, tuple):
            fields = zip(value._fields, value, strict=True)  # type: ignore[attr-defined]
            texts = ((field, self.format_attribute(field, item)) for field, item in fields)
            return ", ".join(text if text == field else f"{field}={text}" for field, text in texts if text)
        if isinstance(value, Enum):
            return "" if value is LoopHint.NONE else value.name.lower()
        if isinstance(value, Function):
            return value.name
        if isinstance(value, str) and value and not value.isidentifier():
            return repr(value)
        return self.format_value(value) if isinstance(value, Inst) else str(value)
