"""Random programs about initialisation and order: statics, constants, constructors, braces, `defer` and `inout`.

Each value of interest is appended to `Log`. The back ends share one front end, so slangc is the independent check.
"""

import random
from typing import NamedTuple

import numpy as np

from tests.differential.checks import run_as_written

LOG_LENGTH, INPUT_LENGTH = 512, 8
_HEADER = f"""[[vk::binding(0)]] StructuredBuffer<int> Input;
[[vk::binding(1)]] RWStructuredBuffer<int> Log;
int record(int x) {{ Log[0]++; Log[1 + Log[0] % {LOG_LENGTH - 1}] = x; return x; }}"""


class Type(NamedTuple):
    """`components` pairs each accessor, such as `.x` or `[1]`, with its type."""

    name: str
    kind: str
    components: tuple = ()
    constructor_arities: tuple = ()


INT = Type("int", "scalar")
INT2, INT3 = (Type(f"int{n}", "vector", tuple((f".{axis}", INT) for axis in "xyz"[:n])) for n in (2, 3))
INT2X2 = Type("int2x2", "matrix", (("[0]", INT2), ("[1]", INT2)))


class Variable(NamedTuple):
    name: str
    type: Type
    is_writable: bool = True
    is_constant: bool = False  # at compile time


class Function(NamedTuple):
    name: str
    parameters: list  # (qualifier, type, has a default)
    receiver: Type | None  # of a mutating method


def list_subobjects(name, type):
    yield name, type
    for accessor, component in type.components:
        yield from list_subobjects(name + accessor, component)


def count_scalars(type):
    return sum(component == INT for _, component in list_subobjects("", type))


class InitialisationProgram:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.input = np.array([self.random.randrange(-9, 30) for _ in range(INPUT_LENGTH)], np.int32)
        self.lines, self.structs, self.variables, self.functions = [], [], [], []
        self.name_count = 0
        self.constant_types = set()  # the structs whose own initialisers and constructors have no side effects
        self.is_constant = self.may_return = self.is_in_loop = False
        definitions = [self.emit_struct, self.emit_static, self.emit_constant, self.emit_function]
        for _ in range(self.random.randint(2, 6)):
            self.choose(*definitions)()
        self.lines.append('[shader("compute")] [numthreads(1, 1, 1)] void main() {')
        # slangc runs the initialisers of global statics in order of first use, so use them in order of declaration.
        for variable in self.variables:
            self.emit_records(variable)
        for _ in range(self.random.randint(2, 5)):
            self.emit_statement(2)
        for variable in self.variables:
            self.emit_records(variable)
        self.source = "\n".join([_HEADER, *self.lines, "}", ""])

    def make_arguments(self):
        return {"Input": self.input.copy(), "Log": np.zeros(LOG_LENGTH, np.int32)}

    def compute_results(self, kernel, **options):
        kernel.run(arguments := self.make_arguments(), **options)
        return arguments

    @property
    def expected(self):
        run_as_written(self.source, arguments := self.make_arguments())
        return arguments

    def choose(self, *options):
        return self.random.choice(options)

    def create_name(self, prefix):
        self.name_count += 1
        return f"{prefix}{self.name_count}"

    def choose_type(self):
        type = self.choose(INT, INT, INT, INT, INT2, INT3, INT2X2, *self.structs * 4)
        if self.random.random() < 0.2 and count_scalars(type) < 6:
            return Type(f"Array<{type.name}, 2>", "array", (("[0]", type), ("[1]", type)))
        return type

    def is_constant_type(self, type):
        return all(
            subobject_type.kind != "struct" or subobject_type.name in self.constant_types
            for _, subobject_type in list_subobjects("", type)
        )

    def choose_subobject(self, type, is_written=False):
        candidates = [
            name
            for variable in self.variables
            if (variable.is_writable or not is_written) and (variable.is_constant or not self.is_constant)
            for name, component in list_subobjects(variable.name, variable.type)
            if component == type
        ]
        if not candidates:
            return None
        name = self.choose(*candidates)
        if "[0]" in name and not self.is_constant and self.random.random() < 0.3:
            return name.replace("[0]", f"[{self.format_integer(1)} & 1]", 1)
        return name

    # Expressions

    def format_integer(self, depth=2):
        literal, kind = str(self.random.randrange(1, 50)), self.random.randrange(10 if depth > 0 else 4)
        if kind < 3:
            return self.choose_subobject(INT) or literal if kind else literal
        if kind == 3:
            return literal if self.is_constant else f"Input[{self.random.randrange(INPUT_LENGTH)}]"
        a, b = self.format_integer(depth - 1), self.format_integer(depth - 1)
        if kind < 6 or self.is_constant:
            return self.choose(f"({a} + {b})", f"({a} * 3 - {b})", f"({a} * 2)", f"({a} % 2 == 0 ? {b} : {literal})")
        if kind < 9 and self.functions:
            return self.format_call(depth - 1)
        target = self.choose_subobject(INT, is_written=True)
        return self.choose(f"record({a})", *[f"({target}++)", f"({target} += {b})"] * bool(target))

    def format_call(self, depth):
        function, arguments, previous = self.choose(*self.functions), [], {}
        name = function.name
        if function.receiver:
            if not (receiver := self.choose_subobject(function.receiver, is_written=True)):
                return "0"
            name, previous[function.receiver] = f"{receiver}.{name}", receiver
        for qualifier, type, has_default in function.parameters:
            if has_default and self.random.random() < 0.5:
                break
            if not qualifier:
                arguments.append(self.format_value(type, depth))
            elif target := self.choose(previous.get(type), None) or self.choose_subobject(type, is_written=True):
                arguments.append(previous.setdefault(type, target))
            else:
                return "0"
        return f"{name}({', '.join(arguments)})"

    def format_value(self, type, depth):
        """Return an expression of `type` that is not a list in braces."""
        if type == INT:
            return self.format_integer(depth)
        if (subobject := self.choose_subobject(type)) and self.random.random() < 0.4:
            return subobject
        if type.constructor_arities:
            return f"{type.name}({self.format_integers(self.choose(*type.constructor_arities), depth)})"
        if type.kind == "vector":
            return f"{type.name}({self.format_integers(self.choose(1, len(type.components)), depth)})"
        if type.kind == "matrix":
            return f"{type.name}({self.format_integers(self.choose(1, count_scalars(type)), depth)})"
        if type.kind == "array":
            return f"{{ {', '.join(self.format_value(component, depth - 1) for _, component in type.components)} }}"
        arguments = ", ".join(self.format_argument(component, depth - 1) for _, component in type.components)
        return self.choose(*[f"{type.name}({arguments})"] * 4, f"({type.name})0", f"{type.name}()")

    def format_argument(self, type, depth):
        return self.format_value(INT if type.kind == "vector" and self.random.random() < 0.3 else type, depth)

    def format_integers(self, count, depth):
        return ", ".join(self.format_integer(depth - 1) for _ in range(count))

    def format_initialiser(self, type, depth=2):
        kind = self.random.randrange(10)
        if type == INT or kind < 3:
            return self.format_value(type, depth)
        if type.constructor_arities:
            return f"{{ {self.format_integers(self.choose(*type.constructor_arities), depth)} }}"
        if kind == 3 and not any(subobject_type.constructor_arities for _, subobject_type in list_subobjects("", type)):
            count = self.choose(count_scalars(type), self.random.randint(1, count_scalars(type)))
            return f"{{ {self.format_integers(count, depth)} }}"
        components = type.components[: self.choose(None, None, None, -1, 0)]
        return f"{{ {', '.join(self.format_initialiser(component, depth - 1) for _, component in components)} }}"

    # Declarations

    def format_constant(self, type):
        was_constant, self.is_constant = self.is_constant, True
        text = self.format_initialiser(type)
        self.is_constant = was_constant
        return text

    def emit_struct(self):
        name, fields = self.create_name("S"), []
        arities = self.choose((), (), (), (1,), (0,), (0, 1), (1, 2))
        base = self.choose(None, None, *(struct for struct in self.structs if not struct.constructor_arities))
        if base and not arities:
            fields = [(Variable(accessor[1:], type), "") for accessor, type in base.components]
        self.lines.append(f"struct {name}{f' : {base.name}' if fields else ''} {{")
        self.is_constant = self.random.random() < 0.5
        if self.is_constant and (not fields or self.is_constant_type(base)):
            self.constant_types.add(name)
        has_defaults = self.choose(0, 0, 0.5, 1)
        for _ in range(self.random.randint(1, 3)):
            field = Variable(self.create_name("m"), self.choose_type())
            field = field._replace(type=INT) if count_scalars(field.type) > 6 else field
            format_default = self.choose(self.format_constant, self.format_constant, self.format_initialiser)
            default = f" = {format_default(field.type)}" if self.random.random() < has_defaults else ""
            self.lines.append(f"{field.type.name} {field.name}{default};")
            fields.append((field, default))
        for arity in arities:
            parameters = [Variable(self.create_name("p"), INT, is_constant=True) for _ in range(arity)]
            self.lines.append(f"__init({', '.join(f'int {parameter.name}' for parameter in parameters)}) {{")
            self.variables += parameters
            if arity != arities[0] and self.random.random() < 0.5:
                self.lines.append(f"{self.choose('return', 'this =')} {name}({self.format_integers(arities[0], 2)});")
            else:
                for field, default in fields:
                    if not default or self.random.random() < 0.5:
                        operator = "+=" if default and field.type == INT else "="
                        self.lines.append(f"{field.name} {operator} {self.format_value(field.type, 1)};")
            del self.variables[len(self.variables) - arity :]
            self.lines.append("}")
        struct = Type(name, "struct", tuple((f".{field.name}", field.type) for field, _ in fields), arities)
        self.is_constant = False
        self.variables.append(Variable("this", struct))
        if self.random.random() < 0.4:
            self.emit_function(struct)
        self.variables.pop()
        self.lines.append("};")
        self.structs.append(struct)

    def emit_variable(self, qualifiers, prefix, format_initialiser, **properties):
        variable = Variable(self.create_name(prefix), self.choose_type(), **properties)
        if variable.is_constant and not self.is_constant_type(variable.type):
            variable = variable._replace(type=INT)
        self.lines.append(f"{qualifiers}{variable.type.name} {variable.name} = {format_initialiser(variable.type)};")
        self.variables.append(variable)

    def emit_static(self):
        self.emit_variable("static ", "s", self.choose(self.format_constant, *[self.format_initialiser] * 2))

    def emit_constant(self):
        self.emit_variable("static const ", "k", self.format_constant, is_writable=False, is_constant=True)

    def emit_function(self, receiver=None):
        function = Function(self.create_name("f"), [], receiver)
        declarations, variable_count = [], len(self.variables)
        type, parameters = self.choose_type(), []
        for _ in range(self.random.randint(0, 3)):
            qualifier, type = self.choose("", "inout ", "inout "), self.choose(type, type, INT)
            parameters.append(Variable(self.create_name("p"), type))
            declarations.append(f"{qualifier}{type.name} {parameters[-1].name}")
            function.parameters.append((qualifier, type, False))
        if not receiver and self.random.random() < 0.3:
            parameters.append(Variable(self.create_name("p"), INT))
            declarations.append(f"int {parameters[-1].name} = {self.format_integer(1)}")
            function.parameters.append(("", INT, True))
        self.lines.append(f"{'[mutating] ' * bool(receiver)}int {function.name}({', '.join(declarations)}) {{")
        self.variables += parameters
        self.may_return = True
        for _ in range(self.random.randint(1, 4)):
            self.emit_statement(1)
        self.may_return = False
        self.lines += [f"return {self.format_integer()};", "}"]
        del self.variables[variable_count:]
        self.functions.append(function)

    # Statements

    def emit_records(self, variable):
        names = [name for name, type in list_subobjects(variable.name, variable.type) if type == INT]
        self.lines += [f"record({name});" for name in names]

    def emit_block(self, header, depth, **state):
        variable_count, saved = len(self.variables), {name: getattr(self, name) for name in state}
        vars(self).update(state)
        self.lines.append(f"{header} {{")
        for _ in range(self.random.randint(1, 3)):
            self.emit_statement(depth)
        for variable in self.variables[variable_count:]:
            self.emit_records(variable)
        self.lines.append("}")
        vars(self).update(saved)
        del self.variables[variable_count:]

    def format_assignment(self):
        type = self.choose(INT, self.choose_type())
        if not (target := self.choose_subobject(type, is_written=True)):
            return f"record({self.format_integer()});"
        return f"{target} {self.choose('=', '+=') if type == INT else '='} {self.format_value(type, 2)};"

    def emit_statement(self, depth):
        condition = f"if ({self.format_integer(1)} % 2 == 0)"
        match self.random.randrange(13 if depth else 10):
            case 0:
                self.emit_variable("", "v", self.format_initialiser)
            case 1:
                self.emit_variable("const ", "c", self.format_initialiser, is_writable=False)
            case 2:
                self.emit_static()
            case 3 | 4:
                self.lines.append(self.format_assignment())
            case 5:
                self.lines.append(f"{'defer ' * self.choose(1, 1, 1, 2)}{self.format_assignment()}")
            case 6 if self.may_return or self.is_in_loop:
                jumps = ["break", "continue"] * self.is_in_loop + [f"return {self.format_integer()}"] * self.may_return
                self.lines.append(f"{condition} {self.choose(*jumps)};")
            case 6 | 7 | 8 | 9:
                self.lines.append(f"record({self.format_call(1) if self.functions else self.format_integer()});")
            case 10:
                self.emit_block(condition, depth - 1)
            case 11:
                counter, end = self.create_name("i"), self.choose("2", "(Input[0] & 3)")
                self.emit_block(f"for (int {counter} = 0; {counter} < {end}; {counter}++)", depth - 1, is_in_loop=True)
            case 12:
                self.emit_block("defer", depth - 1, may_return=False, is_in_loop=False)
