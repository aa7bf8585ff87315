"""Generated programs: some past a limit, and some large but below all of them. bench/large_inputs.py times them."""

HEAD = "RWStructuredBuffer<int> data;\n"


def make_kernel_source(statements, declarations=""):
    return f"{HEAD}{declarations}\n[numthreads(1, 1, 1)] void main()\n{{\nint x = data[0];\n{statements}\n}}\n"


def generate_lines(count, format_line):
    return "\n".join(map(format_line, range(1, count + 1)))


# Name -> (source factory, the rule that rejects the program).
PROGRAMS_OVER_LIMITS = {
    "5,000 parentheses": (lambda: make_kernel_source(f"data[0] = {'(' * 5000}x{')' * 5000};"), "limit"),
    "5,000 braces": (lambda: make_kernel_source("{" * 5000 + "}" * 5000), "limit"),
    "5,000 signs": (lambda: make_kernel_source(f"data[0] = {'- ' * 5000}x;"), "limit"),
    "50,000 members": (lambda: make_kernel_source(f"data[0] = x{'.x' * 50_000};"), "limit"),
    "50,000 dimensions": (lambda: make_kernel_source(f"int a{'[1]' * 50_000};"), "limit"),
    "50,000 nested namespaces": (lambda: make_kernel_source("", f"namespace a{'.a' * 50_000} {{ }}"), "limit"),
    "2,000 else-if arms": (
        lambda: make_kernel_source(generate_lines(2000, lambda i: f"if (x == {i}) data[0] = {i}; else") + ";"),
        "limit",
    ),
    "5,000 nested macro calls": (
        lambda: make_kernel_source(f"x = {'F(' * 5000}x{')' * 5000};", "#define F(a) a"),
        "limit",
    ),
    "macros that double": (
        lambda: make_kernel_source(
            "x = M60;", "#define M0 x\n" + generate_lines(60, lambda i: f"#define M{i} M{i - 1} + M{i - 1}")
        ),
        "limit",
    ),
    "arguments that double": (
        lambda: make_kernel_source(f"x = {'F(' * 60}x{')' * 60};", "#define F(a) a + a"),
        "limit",
    ),
    "pastes that double": (
        lambda: make_kernel_source(f"x = {'F(' * 60}x{')' * 60};", "#define G(a) a##a\n#define F(a) G(a)"),
        "limit",
    ),
    "calls that double": (
        lambda: make_kernel_source(
            "data[0] = f60(x);",
            "int f0(int x) { return x + data[x]; }"
            + generate_lines(60, lambda i: f"int f{i}(int x) {{ return f{i - 1}(f{i - 1}(x)); }}"),
        ),
        "limit",
    ),
    "constant calls that double": (
        lambda: make_kernel_source(
            "int a[f60(1)];",
            "int f0(int x) { return x + 1; }"
            + generate_lines(60, lambda i: f"int f{i}(int x) {{ return f{i - 1}(f{i - 1}(x)); }}"),
        ),
        "limit",
    ),
    "generics that double": (
        lambda: make_kernel_source(
            "f60<0>();",
            "void f0<let N : int64_t>() { }"
            + generate_lines(
                60, lambda i: f"void f{i}<let N : int64_t>() {{ f{i - 1}<2 * N>(); f{i - 1}<2 * N + 1>(); }}"
            ),
        ),
        "limit",
    ),
    "types that double": (
        lambda: make_kernel_source(
            "T60 t;",
            "struct P<T> { T a, b; } typedef int T0;" + generate_lines(60, lambda i: f"typedef P<T{i - 1}> T{i};"),
        ),
        "limit",
    ),
    "defaults that double": (
        lambda: make_kernel_source(
            "T26 t; data[0] = x;",
            "struct T0 { int a = data[1]; };" + generate_lines(26, lambda i: f"struct T{i} {{ T{i - 1} a, b; }};"),
        ),
        "limit",
    ),
    "copies that double": (
        lambda: make_kernel_source(
            "big[1] = big[0];",
            "struct T0 { int a; };"
            + generate_lines(26, lambda i: f"struct T{i} {{ T{i - 1} a, b; }};")
            + "RWStructuredBuffer<T26> big;",
        ),
        "limit",
    ),
    "defers that double": (
        lambda: make_kernel_source("defer { " * 60 + "x++;" + "if (x > 0) { defer x--; } }" * 60 + "break;"),
        "misplaced",
    ),
    "packs that double": (lambda: make_kernel_source("f(1);", "void f<each T>(T v) { f(v, v); }"), "limit"),
    "tuples that double": (
        lambda: make_kernel_source(
            "let t0 = x;" + generate_lines(60, lambda i: f"let t{i} = makeTuple(t{i - 1}, t{i - 1});")
        ),
        "limit",
    ),
    "a chain of 12,000 calls": (lambda: _make_call_chain(12_000), "limit"),
    "an endless generic function": (
        lambda: make_kernel_source("f<0>();", "void f<let N : int>() { f<N + 1>(); }"),
        "limit",
    ),
    "an endless generic type": (lambda: make_kernel_source("S<int> s;", "struct S<T> { S<S<T>> inner; }"), "limit"),
    "an endless constant": (
        lambda: make_kernel_source("int a[f()];", "int f() { int i = 0; while (true) i++; }"),
        "not-constant",
    ),
    "an unroll of 10^8": (
        lambda: make_kernel_source("[ForceUnroll] for (int i = 0; i < 100000000; i++) data[i] = i;"),
        "limit",
    ),
    "nested unrolls": (
        lambda: make_kernel_source(
            generate_lines(4, lambda d: f"[ForceUnroll] for (int i{d} = 0; i{d} < 100; i{d}++)") + "data[i4] += i1;"
        ),
        "limit",
    ),
    "an array of 2^31": (lambda: make_kernel_source("int a[2147483647]; a[x] = 1;"), "limit"),
    "a shift by 4000000000": (lambda: make_kernel_source("", "static const int N = 1 << 4000000000;"), "bad-constant"),
    "a division by zero": (lambda: make_kernel_source("int a[4 / 0];"), "bad-constant"),
    "a number of 100,000 digits": (lambda: make_kernel_source(f"x = {'9' * 100_000};"), "bad-token"),
    "20,000 syntax errors": (lambda: make_kernel_source("x = ;\n" * 20_000), "syntax"),
}

# Name -> (source for a size, default size, expected data[0] for a size if data[0] starts as 3).
PROGRAMS_WITHIN_LIMITS = {
    "terms of a sum": (
        lambda n: make_kernel_source("data[0] = " + " + ".join(f"(x ^ {i})" for i in range(n)) + ";"),
        2000,
        lambda n: sum(3 ^ i for i in range(n)),
    ),
    "values in a table": (
        lambda n: make_kernel_source(
            "data[0] = TABLE[x * 100];",
            f"static const int TABLE[{n}] = {{ {', '.join(str(i * 7) for i in range(n))} }};",
        ),
        16_384,
        lambda n: 2100,
    ),
    "unrolled iterations": (
        lambda n: make_kernel_source(
            f"int s = 0; [ForceUnroll] for (int i = 0; i < {n}; i++) s += x ^ i; data[0] = s;"
        ),
        4000,
        lambda n: sum(3 ^ i for i in range(n)),
    ),
    "lines of statements": (
        lambda n: make_kernel_source(generate_lines(n, lambda i: f"x = (x * 3 + {i}) & 65535;") + "data[0] = x;"),
        20_000,
        lambda n: _evaluate_recurrence(n),
    ),
    "lines of functions": (
        lambda n: make_kernel_source(
            generate_lines(n // 5, lambda i: f"x = f{i}(x);") + "data[0] = x;",
            generate_lines(
                n // 5,
                lambda i: f"int f{i}(int v)\n{{ int t = v * 3;\nif (t < 0) t = -t;\nreturn (t + {i}) & 65535; }}",
            ),
        ),
        20_000,
        lambda n: _evaluate_recurrence(n // 5),
    ),
    "calls in a chain": (lambda n: _make_call_chain(n), 2000, lambda n: n + 3),
    "cases of a switch": (
        lambda n: make_kernel_source(
            "switch (x) {" + generate_lines(n, lambda i: f"case {i}: data[0] = {i * i}; break;") + "}"
        ),
        1000,
        lambda n: 9,
    ),
    "locals": (
        lambda n: make_kernel_source(
            "int v0 = x;" + generate_lines(n, lambda i: f"int v{i} = v{i - 1} ^ 1;") + f"data[0] = v{n};"
        ),
        10_000,
        lambda n: 3,
    ),
    "constants": (
        lambda n: make_kernel_source(
            f"data[0] = C{n};",
            "static const int C0 = 0;" + generate_lines(n, lambda i: f"static const int C{i} = C{i - 1} + 1;"),
        ),
        10_000,
        lambda n: n,
    ),
    "structs": (
        lambda n: make_kernel_source(
            generate_lines(n, lambda i: f"x = S{i}(x).next();") + "data[0] = x;",
            generate_lines(
                n, lambda i: f"struct S{i} {{ int v; }};\nextension S{i} {{ int next() {{ return v + 1; }} }}"
            ),
        ),
        1000,
        lambda n: n + 3,
    ),
    "else-if arms": (
        lambda n: make_kernel_source(generate_lines(n, lambda i: f"if (x == {i}) data[0] = {i * i}; else") + ";"),
        200,
        lambda n: 9,
    ),
}


def _make_call_chain(count):
    functions = generate_lines(count, lambda i: f"int f{i}(int v) {{ return f{i - 1}(v) + 1; }}")
    return make_kernel_source(f"data[0] = f{count}(x);", "int f0(int v) { return v; }" + functions)


def _evaluate_recurrence(count):
    x = 3
    for i in range(1, count + 1):
        x = (x * 3 + i) & 65535
    return x
