"""Token-level mutations of source programs, for tests/differential/mutation_fuzzer.py and test_fuzzing.py."""

import re

import coopdsl
from tests.support.compilation import CASES_DIRECTORY, compile_checked
from tests.support.language_cases import LANGUAGE_DIRECTORY, read_programs, read_sections

_TOKEN = re.compile(r"\s*(?:[A-Za-z_]\w*|\d[\w.]*|<<|>>|::|->|=>|[-+*/=<>!&|]=|&&|\|\||\+\+|--|\S)")
_REPLACEMENT_TOKENS = (
    "void bool half float4 int8_t uint64_t double float2x2 BFloat16 float3 This this let var const static groupshared "
    "uniform inout out return break continue defer struct none nullptr true 0 1 -1 0.5 4294967295u 1e30 255 {} [] * & "
    "[2] .x .xy () <int> ByteAddressBuffer StructuredBuffer<float> float* IFunc Tuple<int> Optional<int> max __ref "
    "[mutating] [ForceUnroll] constexpr extern export row_major ++ ! ~ ?1:0 ,0 String IArithmetic each expand as is"
).split()


def load_corpus():
    sizes = "static const uint M = 32, N = 48, K = 64;\n"
    texts = [*read_programs().values(), *read_sections("interfaces").values()]
    texts += [sizes + text for file in ("products", "attention") for text in read_sections(file).values()]
    texts += [path.read_text() for path in sorted(CASES_DIRECTORY.glob("[fk]*/*.slang"))]
    return [re.sub(r"//.*", "", text) for text in texts]


def _classify_token(token):
    first = token.strip()[:1]
    return (
        "name" if first.isalpha() else "number" if first.isdigit() else "operator" if first in "+-*/%<>=&|^" else first
    )


def mutate_source(text, random):
    """Apply 1 to 3 mutations. Most keep the syntax valid, so that they reach the checker and the passes."""
    tokens = _TOKEN.findall(text)
    for _ in range(random.choice((1, 1, 1, 2, 3))):
        position, other_position = random.randrange(len(tokens)), random.randrange(len(tokens))
        whitespace = tokens[position][: len(tokens[position]) - len(tokens[position].lstrip())] or " "
        match random.randrange(10):
            case 0:
                tokens[position : position + random.randint(1, 3)] = [whitespace]
            case 1:
                tokens.insert(position, f" {random.choice(_REPLACEMENT_TOKENS)} ")
            case 2 | 3 | 4:
                names = [index for index, token in enumerate(tokens) if _classify_token(token) in ("name", "number")]
                position = random.choice(names)
                tokens[position] = re.sub(r"\S+", f" {random.choice(_REPLACEMENT_TOKENS)}", tokens[position])
            case 5:
                ends = [index + 1 for index, token in enumerate(tokens) if token.strip() in (";", "{", "}")]
                start = random.randrange(len(ends) - 1) if len(ends) > 1 else 0
                tokens.insert(random.choice(ends or [0]), "".join(tokens[slice(*ends[start : start + 2] or [0])]))
            case _:
                candidates = [
                    token
                    for token in tokens[max(0, position - 60) : position + 60]
                    if _classify_token(token) == _classify_token(tokens[position])
                ]
                tokens[position] = whitespace + random.choice([*candidates, tokens[other_position]]).strip()
    return "".join(tokens)


def try_compile(text):
    """Return whether `text` compiles. Raise on an internal error or invalid SPIR-V."""
    try:
        compile_checked(text, include_dirs=[str(LANGUAGE_DIRECTORY)])
    except coopdsl.CompileError as error:
        assert error.diagnostics
        assert not any(diagnostic.rule in ("internal", "invalid-spirv") for diagnostic in error.diagnostics), str(error)
        return False
    return True
