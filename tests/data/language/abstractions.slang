//// packs
int sum<each T : IInteger>(expand each T v) { int s = 0; expand s += (each v).toInt(); return s; }
void test()
{
    EXPECT(sum(1, 2u, one), 4);
}
//// packs that are empty, forwarded and written out
int n<each T>(expand each T v) { return countof(T); }
int m<each T>(T v) { return n(v) + n(expand each v, 1) + n<T>(v); }
void test()
{
    EXPECT(n(), 0); EXPECT(m(), 1); EXPECT(m(1, 2.0), 7); EXPECT((n<int, float>(1, 2)), 2);
}
//// a pack of functors in a struct
struct Chain<each F : IFunc<int, int>> { Tuple<expand each F> steps; int run(int x) { expand x = (each steps)(x);
    return x; } }
struct Inc : IFunc<int, int> { int operator()(int x) { return x + 1; } }
struct Dbl : IFunc<int, int> { int operator()(int x) { return x * 2; } }
void test()
{
    Chain<Inc, Dbl, Inc> c = {}; EXPECT(c.run(one), 5);
}
//// patterns of packs
R ap<R, each A>(IFunc<R, expand each A> f, expand each A a) { return f(expand each a); }
float g(int a, float b) { return a * b; }
int cnt<each T : __BuiltinFloatingPointType>(expand vector<each T, 2> v) { int s = 0; expand s += int((each v).y);
    return s; }
void test()
{
    EXPECT(ap(g, 2, 1.5), 3); EXPECT(cnt(float2(1, 2), half2(3, 4)), 6);
}
//// an interface as a result that varies
interface IS { float area(); }
struct A : IS { float r; float area() { return r * r; } }
struct B : IS { float w, h; float area() { return w * h; } }
IS pick(int i) { if (i == 0) return A(2); return B(2, 3); }
void test()
{
    EXPECT(pick(one).area(), 6);
}
//// an interface as a variable that varies
interface IS { float area(); }
struct A : IS { float r; float area() { return r * r; } }
struct B : IS { float area() { return 7; } }
void test()
{
    IS s = A(2); if (one == 1) s = B(); EXPECT(s.area(), 7);
}
//// an interface as a field
interface IX { int f(); }
struct S : IX { int v; int f() { return v; } }
struct H { IX x; }
void test()
{
    H h; h.x = S(2); EXPECT(h.x.f(), 2);
}
//// an array of an interface
interface IS { float area(); [mutating] void grow(float k); property float size { get; set; } static int id();
    float twice() { return 2 * area(); } }
struct A : IS { float size; float area() { return size * size; } [mutating] void grow(float k) { size *= k; }
    static int id() { return 1; } }
struct B : IS { float w, h; property float size { get { return w; } set { w = newValue; } }
    float area() { return w * h; } [mutating] void grow(float k) { w += k; } static int id() { return 2; } }
float viaG<T : IS>(T t) { return t.area(); }
float viaI(IS t) { return t.twice(); }
void mk(out IS s) { s = B(1, 1); }
void test()
{
    IS s[2] = { A(2), B(2, 3) }; s[one].grow(1); s[one - 1].size += 1; EXPECT(s[0].area() + s[1].area(), 18);
    EXPECT(viaG(s[one]), 9); EXPECT(viaI(s[0]), 18); EXPECT(s[one].id(), 2); EXPECT(s[one] is B, 1);
    EXPECT(s[one] is A, 0); if (let b = s[one] as B) EXPECT(b.h, 3); EXPECT((s[one] as A).hasValue, 0); IS t; mk(t);
    EXPECT(t.size, 1); IS u = A(1); for (int i = 0; i < 2; i++) u = s[i]; EXPECT(u.size, 3);
}
//// statics of an interface, and numbers that conform
interface IA { int f(); }
struct P : IA { int f() { return 1; } }
interface IB : IA {}
struct Q : IB { int f() { return 2; } }
extension int : IA { int f() { return this; } }
static IA g = Q();
void test()
{
    EXPECT(g.f(), 2); g = 7; EXPECT(g.f(), 7); IA l = 5; l = P(); EXPECT(l.f(), 1);
}
//// `as` in a generic
interface IS { int f(); }
struct A : IS { int v; int f() { return v; } }
int g<T : IS>(T t) { if (let a = t as A) return a.v + 1; return 0; }
void test()
{
    EXPECT(g(A(2)), 3);
}
//// joined interfaces and `ref` accessors
struct S { int v[2]; __subscript(int i) -> int { ref { return v[i]; } } }
interface IX { int f(); }
interface IY { int g(); }
struct B : IX, IY { int f() { return 1; } int g() { return 2; } }
typealias IXY = IX & IY;
int w<T : IXY>(T v) { return v.g(); }
int z<T>(T v) where T : IX & IY { return v.f(); }
void test()
{
    S s = {}; s[1] += 3; EXPECT(s[one], 3); EXPECT(w(B()) + z(B()), 3);
}
//// optional and coercion constraints
int f<T>(T x) where T : IInteger { return x.toInt(); }
int h<T>(T x) where int(T) { return int(x); }
int g<T>(T x) where optional T : IInteger { if (T is IInteger) return 1; return 0; }
void test()
{
    EXPECT(f(2), 2); EXPECT(g(1.0), 0); EXPECT(g(1), 1); EXPECT(h(2.5), 2);
}
//// a struct as an array
float s<A : IArray<float>>(A a) { float r = 0; for (int i = 0; i < a.getCount(); i++) r += a[i]; return r; }
struct R : IArray<float> { int getCount() { return 3; } __subscript(int i) -> float { get { return i; } } }
T first<T>(IArray<T> a) { return a[0]; }
void test()
{
    EXPECT(s(R()), 3); EXPECT(s(float2(1, 2)), 3); EXPECT(first(R()), 0);
}
//// comparable structs
T mx<T : IComparable>(T a, T b) { return a > b ? a : b; }
struct K : IComparable { int v; bool equals(K o) { return v == o.v; } bool lessThan(K o) { return v < o.v; }
    bool lessThanOrEquals(K o) { return v <= o.v; } }
void test()
{
    EXPECT(mx(K(1), K(2)).v, 2); EXPECT(max(K(1), K(2)).v, 2); EXPECT(min(K(1), K(2)).v, 1);
}
//// a struct with arithmetic
struct Cx : IArithmetic { float r, i; __init(int v) { r = v; i = 0; } __init(Cx o) { r = o.r; i = o.i; }
    __init(float a, float b) { r = a; i = b; } Cx add(Cx o) { return Cx(r + o.r, i + o.i); }
    Cx sub(Cx o) { return Cx(r - o.r, i - o.i); } Cx mul(Cx o) { return Cx(r * o.r - i * o.i, r * o.i + i * o.r); }
    Cx div(Cx o) { return this; } Cx mod(Cx o) { return this; } Cx neg() { return Cx(-r, -i); }
    bool equals(Cx o) { return r == o.r; } bool lessThan(Cx o) { return r < o.r; }
    bool lessThanOrEquals(Cx o) { return r <= o.r; } }
T sq<T : IArithmetic>(T x) { T y = x * x; y += T(1); return -y; }
void test()
{
    EXPECT(sq(Cx(0, 2)).r, 3);
}
//// extensions do not depend on the order of resolution
interface I { int f(); }
struct X : I { int f() { return 1; } }
struct W<T : I> { T t; }
struct P { float x; W<X> w; }
struct Q { P p; }
extension Q : I { int f() { return 2; } }
typealias A = P;
extension A : I { int f() { return 3; } }
int u<T : I>(T t) { return t.f(); }
void test()
{
    P p = {}; Q q = {}; EXPECT(u(q) + u(p), 5);
}
//// an extension through an alias
interface I { int f(); }
struct P { float x; }
typealias A = P;
extension A : I { int f() { return 3; } }
int u<T : I>(T t) { return t.f(); }
void test()
{
    A p = {}; EXPECT(u(p), 3); Optional<int> o[2] = { 1, none }; EXPECT(o[0].hasValue, 1); EXPECT(o[1].hasValue, 0);
}
//// converting constructors
struct W { float v; __implicit_conversion(100) __init(float x) { v = x; } }
float g(W w) { return w.v; }
void test()
{
    EXPECT(g(2.0), 2);
}
//// increments, and keywords as names
struct V { float x; }
__prefix V operator++(inout V v) { v.x += 1; return v; }
__postfix V operator++(inout V v) { let o = v; v.x += 1; return o; }
void test()
{
    V a = { 1 }; EXPECT((a++).x, 1); EXPECT((++a).x, 3);
    float ref = 2, some = 1, each = 1, expand = 2, as = 1, optional = 3, dyn = 1, constant = 2;
    ref = ref * some + each * expand - as + optional * dyn; EXPECT(ref * constant, 12);
}
//// initialisers that use earlier fields
struct S { int a = 1; int b = a + 1; }
void test()
{
    S s = {}; S t = { 5 }; EXPECT(s.b, 2); EXPECT(t.b, 6);
}
//// conditional fields
struct V<let HasB : bool> { int a; Conditional<int, HasB> b; }
void test()
{
    V<true> v; v.a = 1; v.b = 2; if (let b = v.b.get()) EXPECT(b, 2);
}
//// tuples join and compare
void test()
{
    let t = concat(makeTuple(1, 2.0), makeTuple(3)); EXPECT(t._2, 3); EXPECT(countof(t), 3);
    EXPECT(makeTuple(1, 2) < makeTuple(1, 3), true); EXPECT(makeTuple(1, 2) == makeTuple(one, 2), true);
}
//// type queries
bool f<T>() { return __isFloat<T>(); }
bool g<T, U>() { return __type_equals<T, U>(); }
void test()
{
    EXPECT(f<float>(), true); EXPECT((g<int, float>()), false); EXPECT(__isInt<uint>(), true);
    EXPECT(__isSignedInt<uint>(), false);
}
//// a static starts at zero
static float total;
static int2 pair[2];
void test()
{
    total += one; static int calls; calls++; EXPECT(total + calls + pair[one].y, 2);
}
//// packed numbers
void test()
{
    EXPECT(unpackUnorm4x8ToFloat(255u).x, 1); EXPECT(packUnorm4x8(float4(1, 0, 0, 0)), 255);
    EXPECT(packSnorm4x8(float4(1, 0, 0, 0)), 127); EXPECT(unpackSnorm4x8ToFloat(127u).x, 1);
    EXPECT(packUnorm2x16(float2(1, 0)), 65535); EXPECT(unpackUnorm2x16ToFloat(65535u).x, 1);
    EXPECT(packSnorm2x16(float2(1,0)), 32767); EXPECT(unpackInt4x8ToInt32(0xffu).x, -1);
    EXPECT(unpackUint4x8ToUint32(0xffu).x, 255); EXPECT(packInt4x8(int4(-1, 0, 0, 0)), 255);
    EXPECT(packUint4x8(uint4(1, 1, 0, 0)), 257); EXPECT(packInt4x8Clamp(int4(300, 0, 0, 0)), 127);
    EXPECT(packUint4x8Clamp(int4(300, 0, 0, 0)), 255);
}
//// more maths
void test()
{
    float h = 0.5 * one; EXPECT(round(cospi(2 * h)), -1); EXPECT(round(sinpi(h)), 1); EXPECT(round(tanpi(h / 2)), 1);
    EXPECT(round(powr(4 * h, 3.0)), 8); EXPECT(fmax3(1.0, h, 3.0), 3); EXPECT(fmin3(1.0, h, 3.0), 0.5);
    EXPECT(fmedian3(1.0, h, 3.0), 1); EXPECT(divide(h, 2.0), 0.25);
    EXPECT(one.bitOr(6).bitAnd(5).bitXor(1).shl(2).shr(1).bitNot(), -9);
    EXPECT((makeArrayFromElement<float, 4>(h)[one]), 0.5);
}
//// atomics as operators
groupshared Atomic<int> n;
void test()
{
    n.store(1, MemoryOrder.Release); n += 3; n -= one; n |= 8; EXPECT(n++, 11); EXPECT(--n, 11);
    EXPECT(n.compareExchange(11, 2), 11); EXPECT(n.load(MemoryOrder.Acquire), 2);
}
//// user-defined attributes
[__AttributeUsage(_AttributeTargets.Function)] struct TagAttribute { int v; }
[Tag(1)] int f() { return 1; }
void test()
{
    EXPECT(f(), 1);
}
//// aligned words of a byte buffer
RWByteAddressBuffer left;
void test()
{
    left.Store4Aligned(0, uint4(1, 2, 3, 4)); EXPECT(left.Load2Aligned(NonUniformResourceIndex(8 * one)).y, 4);
}
//// the strictest overload, and integer literals
interface A { }
interface B : A { }
struct S : B { }
int u<T : A>(T x) { return 1; }
int u<T : B>(T x) { return 2; }
int c<T>(T x) { return 1; }
int c<T : A>(T x) { return 2; }
int y(int16_t x) { return 1; }
int y(float x) { return 2; }
void test()
{
    S s; EXPECT(u(s), 2); EXPECT(c(s), 2); EXPECT(c(1), 1); EXPECT(y(1), 1); EXPECT(y(100000), 2); EXPECT(y(one), 2);
}
//// a pointer into a buffer or shared memory
RWStructuredBuffer<int> left;
groupshared int staged[2];
int second(int* p) { return p[1]; }
void test()
{
    int* p = &left[one]; p[1] = 5; staged[1] = 6; EXPECT(second(p) + second(__getAddress(staged[0])), 11);
    EXPECT(left[2], 5);
}
//// generic subscripts, and hints for other targets
struct S { int v; __subscript<T : IInteger>(T i) -> T { get { return i + T(v); } } }
__target_intrinsic(hlsl, "f($0)") int f(int a) { return detach(a); }
__require_capability spvCooperativeMatrixKHR;
void test()
{
    EXPECT(sizeof(S(1)[uint16_t(2)]), 2); EXPECT(S(1)[f(2)], 3);
}
//// an interface that varies in a lambda
interface I { int f(); }
struct A : I { int f() { return 1; } }
struct B : I { int f() { return 2; } }
void test()
{
    let g = (int k) => { I v = A(); if (k > 0) v = B(); return v.f(); }; EXPECT(g(one) * 10 + g(0), 21);
}
//// recursion with a constant base case
int fact<let N : int>() { if (N <= 1) return 1; else return N * fact<N - 1>(); }
int fib<let N : int>() { return N < 2 ? N : fib<N - 1>() + fib<N - 2>(); }
void test()
{
    EXPECT(fact<4>(), 24); EXPECT(fib<6>(), 8);
}
//// a constant call in an unreachable branch
int half_of(int n) { return n / 2; }
int same<let N : int>() { return N; }
int halved<let N : int>() { return N > 4 ? same<half_of(N)>() : N; }
void test() { EXPECT(halved<2>() + halved<8>(), 6); }
//// the unreachable branch of a constant condition
bool2 v<let N : int>() { return bool2(true, false); }
bool2 w<let N : int>() { return N > 5 || v<N>(); }
bool ev<let N : int>() { return N == 0 || N > 1 && ev<N - 2>(); }
int sh<let A : int, let B : int>(int x) { return A > B ? x << (A - B) : x >> (B - A); }
void test()
{
    EXPECT(w<7>().y, 1); EXPECT(ev<4>(), 1); EXPECT(ev<3>(), 0); EXPECT((sh<1, 3>(8 * one)), 2); int t[2] = { 1, 2 };
    const int n = 0; EXPECT(n != 0 ? 4 / n + t[5] : 3, 3); EXPECT(false && one / n > 0, 0); EXPECT(true && one, 1);
}
//// a stack of generic layers
interface IM<T> { static const int In; static const int Out; T[Out] fwd(T[In] x); }
struct Lin<T : __BuiltinFloatingPointType, let I : int, let O : int> : IM<T> { static const int In = I;
    static const int Out = O; T w; T[O] fwd(T[I] x) { T[O] r; for (int i = 0; i < O; i++) r[i] = w * x[i % I];
    return r; } }
struct Seq<T, A : IM<T>, B : IM<T>> { A a; B b; T[B.Out] fwd(T[A.In] x) { return b.fwd(a.fwd(x)); } }
void test()
{
    Seq<float, Lin<float, 2, 3>, Lin<float, 3, 1>> s = { { 2 }, { 3 } }; EXPECT(s.fwd({ 1, 2 })[0], 6);
}
//// conformance of a generic through an extension
struct W<T> { T v; }
interface IZ { static This z(); int sum(); }
extension int : IZ { static int z() { return 1; } int sum() { return this; } }
extension<T : IZ> W<T> : IZ { static W<T> z() { return { T.z() }; } int sum() { return v.sum() + 1; } }
int u<T : IZ>() { return T.z().sum(); }
void test()
{
    EXPECT(u<W<W<int>>>(), 3);
}
//// fixed-point numbers
struct Fx<let F : int> { int raw; __init(float x) { raw = int(x * (1 << F)); }
    __init<let G : int>(Fx<G> o) { raw = F > G ? o.raw << (F - G) : o.raw >> (G - F); }
    property float val { get { return float(raw) / (1 << F); } set { raw = int(newValue * (1 << F)); } } }
Fx<F> operator+<let F : int>(Fx<F> a, Fx<F> b) { a.raw += b.raw; return a; }
bool operator< <let F : int>(Fx<F> a, Fx<F> b) { return a.raw < b.raw; }
void test()
{
    var x = Fx<4>(1.5) + Fx<4>(Fx<8>(0.25)); x.val *= 2; x += x; EXPECT(x.val, 7); EXPECT(x < x, 0);
}
