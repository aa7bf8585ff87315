//// structs
struct Inner { float2 p; int n = 7; };
struct Outer
{
    Inner inner; float w[2];
    float total() { return inner.p.x + this.w[1] + helper(); }
    [mutating] void grow(float by) { inner.p += by; reset(); }
    [mutating] void reset() { w[1] = 0; }
    static Outer make(float x) { Outer o = {}; o.w[1] = x; return o; }
    private float helper() { return inner.n; }
    struct Nested { int z; }
    typedef int Count;
};
typedef struct { int a, b; } Anonymous;
struct Trailing { int t; };
void test()
{
    var o = Outer.make(2 * one); EXPECT(o.total(), 9); let copy = o; o.grow(3); EXPECT(o.total() * 100 + copy.total(), 1009);
    Outer all[2] = { o, { { float2(1, 2), 3 }, { 4, 5 } } }; all[one].grow(1); EXPECT(all[1].total(), 5); Outer::Nested n = { 4 }; Outer.Count c = n.z;
    Outer zero = (Outer)0; EXPECT(zero.w[0] + c, 4); Anonymous a = Anonymous(1, 2); EXPECT(a.b, 2); Inner i = Inner(float2(1)); EXPECT(i.n, 7);
}
//// a struct and its variable in one declaration
static struct Settings { int a; } settings;
struct Holder { struct { int x; } inner; };
void test() { settings.a = one; Holder h; h.inner.x = 2; struct P { int v; } p = { 3 }; EXPECT(settings.a + h.inner.x + p.v, 6); }
//// constructors
struct Range
{
    int low; int high = 100;
    __init() { low = -1; }
    __init(int high) { low = 0; this.high = high; }
    __init(int a, int b) { if (a > b) { low = b; high = a; return; } low = a; high = b; }
    __init<T : __BuiltinFloatingPointType>(vector<T, 2> v) { this = Range(int(v.x), int(v.y)); }
}
struct Holder { Range range; int other = 3; }
int width(Range r) { return r.high - r.low; }
void test() { Holder h = {}; EXPECT(h.range.low + ((Holder)0).other, 2); Range a = Range(); Range b = { 9, 2 }; EXPECT(width(a), 101); EXPECT(b.low, 2); EXPECT(width(Range(5)), 5); EXPECT(width({ 1, 4 }), 3); EXPECT(Range(float2(8, 3)).high, 8); }
//// inheritance
struct Base { int a = 1; int twice() { return 2 * a; } [mutating] void bump() { a++; } static const int K = 5; }
struct Derived : Base { int b; int sum() { return a + b + twice() + K; } }
struct Last : Derived { int c; }
int onBase(Base x) { return x.a; }
void change(inout Base x) { x.a = 10; }
void test()
{
    Derived d; d.a = 3; d.b = 4 * one; d.bump(); EXPECT(d.sum(), 21); EXPECT(onBase(d), 4); change(d); EXPECT(d.twice(), 20);
    Last l = { 1, 2, 3 }; EXPECT(l.sum() * 10 + l.c, 103); Base b = l; EXPECT(b.a, 1); EXPECT(((Base)d).a, 10);
}
//// properties and subscripts
struct Grid
{
    float cells[6];
    property float first { get { return cells[0]; } set { cells[0] = newValue; } }
    property last : float2 { get { return float2(cells[4], cells[5]); } set(float2 v) { cells[4] = v.x; cells[5] = v.y; } }
    __subscript(int r, int c) -> float { get { return cells[r * 3 + c]; } set { cells[r * 3 + c] = newValue; } }
    float viaThis() { return this[1, 2] + first; }
}
void test() { Grid g = {}; g.first = 2; g.first *= 3; g.last.y = 4; g[one, 2]++; EXPECT(g.viaThis(), 11); }
//// operators
struct Complex { float re, im; Complex operator-(Complex o) { return { re - o.re, im - o.im }; } }
Complex operator+(Complex a, Complex b) { return { a.re + b.re, a.im + b.im }; }
Complex operator*(Complex a, Complex b) { return { a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re }; }
Complex operator*(float s, Complex a) { return { s * a.re, s * a.im }; }
Complex operator-(Complex a) { return -1 * a; }
bool operator==(Complex a, Complex b) { return a.re == b.re && a.im == b.im; }
void operator+=(inout Complex a, Complex b) { a = a + b; }
struct Box<T> { T v; }
Box<T> operator+<T : IArithmetic>(Box<T> a, Box<T> b) { return { a.v + b.v }; }
void test()
{
    Complex i = { 0, one }; Complex z = 2 * i * i + -i; EXPECT(z.re * 10 + z.im, -21); z += i; EXPECT((z - i).im, -1); EXPECT(z == z, true);
    Box<int> b = { 2 }; EXPECT((b + b).v, 4);
}
//// enums
enum Colour { Red, Green = 5, Blue, Last = Blue };
enum class Small : uint8_t { A = 1, B = A << 1 }
[Flags] enum Bits { X, Y, Z }
[UnscopedEnum] enum Plain { First, Second }
extension Colour { bool isRed() { return this == Colour.Red; } }
int name(Colour c) { switch (c) { case Colour.Red: return 1; case Colour::Green: return 2; default: return 3; } }
int byValue<let C : Colour>() { return C == Colour.Blue ? 1 : 0; }
void test()
{
    Colour c = Colour(5 * one); EXPECT(name(c), 2); EXPECT((int)Colour.Last, 6); EXPECT(uint(Small.B), 2); EXPECT(c.isRed(), false);
    Bits b = Bits.X | Bits.Z; b &= ~Bits.X; EXPECT(int(b), 4); EXPECT(int(Second), 1); EXPECT(byValue<Colour.Blue>(), 1); EXPECT(c < Colour.Blue, true);
    int table[2] = { 3, 4 }; EXPECT(table[Second], 4);
}
//// interfaces
interface IActivation
{
    static const int ID;
    float apply(float x);
    static float slope();
    float twice(float x) { return apply(apply(x)); }
    float named() { return 1; }
}
struct Relu : IActivation { static const int ID = 1; float apply(float x) { return max(x, 0); } static float slope() { return 1; } }
struct Scale : IActivation
{
    static const int ID = 2; float k;
    float apply(float x) { return k * x; } static float slope() { return 2; } override float named() { return 9; }
}
float run<A : IActivation>(A a, float x) { return a.twice(x) + A.slope() + A::ID * 100 + a.named() * 1000; }
float direct(IActivation a) { return a.apply(3); }
float clause<A>(A a) where A : IActivation { return a.apply(-1); }
IActivation make() { return Scale(4); }
void test()
{
    Scale s = { 3 }; Relu r; EXPECT(run(r, one), 1102); EXPECT(run<Scale>(s, 1), 9211); EXPECT(direct(s), 9); EXPECT(clause(Relu()), 0);
    IActivation activation = s; EXPECT(activation.apply(1), 3); EXPECT(make().apply(1), 4);
}
//// associated types
interface IElement { associatedtype Wide : __BuiltinArithmeticType; Wide widen(); static This from(int x); __init(int x); }
interface ISource { associatedtype Item : IElement; Item at(int i); property int count { get; } [mutating] void skip(); }
interface IResettable : ISource { [mutating] void reset(); }
struct Byte : IElement { typealias Wide = int; int8_t v; int widen() { return v; } static Byte from(int x) { return Byte(x); } __init(int x) { v = int8_t(x); } }
struct Counter : IResettable
{
    typedef Byte Item; int start;
    Byte at(int i) { return Byte.from(start + i); } property int count { get { return 3; } }
    [mutating] void skip() { start++; } [mutating] void reset() { start = 0; }
}
S.Item.Wide total<S : IResettable>(inout S s)
{
    s.reset(); s.skip(); S.Item.Wide sum = S.Item.Wide(0);
    for (int i = 0; i < s.count; i++) sum = sum + s.at(i).widen();
    return sum + S.Item(10).widen();
}
int exact<S : ISource>(S s) where S.Item == Byte { return s.at(0).v; }
void test() { Counter c = { 9 }; EXPECT(total(c), 16); EXPECT(exact(c), 1); }
//// generic interfaces
interface IReducer<T> { static T identity(); static T combine(T a, T b); }
struct Sum<T : __BuiltinArithmeticType> : IReducer<T> { static T identity() { return T(0); } static T combine(T a, T b) { return a + b; } }
struct Largest : IReducer<float> { static float identity() { return -1e30; } static float combine(float a, float b) { return max(a, b); } }
T reduce<R : IReducer<T>, T, let N : int>(T items[N]) { T r = R.identity(); for (int i = 0; i < N; i++) r = R.combine(r, items[i]); return r; }
interface IMap { T map<T : __BuiltinFloatingPointType>(T x); }
struct Halve : IMap { T map<T : __BuiltinFloatingPointType>(T x) { return x * T(0.5); } }
interface ISized<let N : int> { int size() { return N; } }
struct Three : ISized<3> { }
int sizeOf<let N : int, S : ISized<N>>(S s) { return s.size(); }
float both<M>(M m) where M : IMap { return m.map(4.0) + m.map<half>(2.0h); }
void test() { float f[3] = { 1, 7, 2 }; EXPECT((reduce<Sum<float>, float, 3>(f)), 10); EXPECT(reduce<Largest>(f), 7); EXPECT(both(Halve()), 3); EXPECT((sizeOf<3, Three>(Three())), 3); EXPECT(sizeOf(Three()), 3); }
//// requirements met by defaults, conversions and fields
interface IThing { property int size { get; set; } float scale(float x); __subscript(int i) -> int { get; } int get(int i); }
struct Thing : IThing { int size; float scale(float x, float by = 2) { return x * by; } __subscript(int i) -> int { get { return i; } } uint get(uint i) { return i; } }
float use<T : IThing>(T t) { t.size += 1; return t.scale(t.size) + t[1] + t.get(1); }
void test() { Thing t = { 2 }; EXPECT(use(t), 8); }
//// extensions
interface IDouble { This doubled(); }
struct Point { int x; }
extension Point : IDouble { Point doubled() { return { 2 * x }; } static Point unit() { return { 1 }; } property int y { get { return -x; } } }
extension float : IDouble { float doubled() { return this * 2; } __init(Point p) { this = float(p.x); } }
extension<T : IDouble> T { T quadrupled() { return doubled().doubled(); } }
extension<T : __BuiltinArithmeticType, let N : int> vector<T, N> { T sum() { T s = this[0]; for (int i = 1; i < N; i++) s = s + this[i]; return s; } }
__generic<T> extension Array<T, 2> { T second() { return this[1]; } }
extension float2 { float area() { return this.x * this.y; } }
void test()
{
    EXPECT(Point.unit().quadrupled().y, -4); float f = one; EXPECT(f.quadrupled(), 4); EXPECT(int3(1, 2, 3).sum(), 6); int a[2] = { 1, 2 };
    EXPECT(a.second(), 2); EXPECT(float(Point(3)), 3); EXPECT(float2(2, 3).area(), 6);
}
//// generic types
struct Stack<T, let N : int = 4>
{
    T items[N]; int top = 0; static const int BYTES = N * sizeof(T); typealias Item = T;
    [mutating] void push(T x) { items[top++] = x; }
    [mutating] T pop() { return items[--top]; }
    Stack<T, 2 * N> grown() { Stack<T, 2 * N> s = {}; for (int i = 0; i < top; i++) s.push(items[i]); return s; }
    vector<T, K> firsts<let K : int>() { vector<T, K> v; [ForceUnroll] for (int i = 0; i < K; i++) v[i] = items[i]; return v; }
}
typealias Ints<let N : int> = Stack<int, N>;
__generic<typename T> typealias Two = vector<T, 2>;
int capacity<T, int N>(Stack<T, N> s) { return N; }
struct Pair<A, B = A> { A a; B b; }
Pair<B, A> flip<A, B>(Pair<A, B> p) { return { p.b, p.a }; }
void test()
{
    Stack<int> s = {}; s.push(one); s.push(5); var g = s.grown(); EXPECT(capacity(g), 8); EXPECT(g.firsts<2>().y, 5); EXPECT(g.pop(), 5);
    Ints<4> same = s; Two<half> t = 1; Stack<Stack<float, 2>, 2> nested = {}; nested.items[1].push(2); EXPECT(nested.items[1].top + t.y + same.top, 4);
    EXPECT(Ints<3>.BYTES, 12); Ints<3>::Item i = 2; Pair<int, float> p = { i, 0.5 }; EXPECT(flip(p).a, 0.5); Pair<int> q = { 1, 2 }; EXPECT(q.b, 2);
}
//// generic functions
T square<T : IArithmetic>(T x) { return x * x; }
T halve<T : IFloat>(T x) { return x * T(0.5); }
T larger<T : IComparable>(T a, T b) { return a < b ? b : a; }
__generic<T : __BuiltinIntegerType, let SHIFT : uint = 1> T shifted(T x) { return x << T(SHIFT); }
To convert<To : __BuiltinArithmeticType, From : __BuiltinFloatingPointType>(From x) { return __realCast<To>(x); }
int flagged<let ON : bool, uint N>() { if (ON) return N; return 0; }
int kind<T>(T x) { if (T is int) return 1; if (x is float) return 2; return 3; }
T zeroed<T : IDefaultInitializable>() { return T(); }
T wide<T : __BuiltinFloatingPointType & IArithmetic>(T x) { return exp2(x) + T.maxValue * T(0); }
int rank<T, let R : int, let C : int>(matrix<T, R, C> m) { return R * 10 + C; }
void test()
{
    EXPECT(square(3 * one), 9); EXPECT(square(float2(2, 3)).y, 9); EXPECT(halve(float3(3)).z, 1.5); EXPECT(larger(2, 2.5), 2.5); EXPECT(shifted(3u), 6);
    EXPECT((shifted<int, 3>(one)), 8); EXPECT(convert<half>(2.5), 2.5); EXPECT((flagged<true, 4>() + flagged<false, 9>()), 4);
    EXPECT(kind(1) * 100 + kind(1.0) * 10 + kind(true), 123); EXPECT(zeroed<int2>().y, 0); EXPECT(wide(2.0), 4); EXPECT(rank(float2x3(0)), 23);
}
//// constants of types
int power<let N : int>(int x) { int r = 1; [ForceUnroll] for (int i = 0; i < N; i++) r *= x; return r; }
struct Config<let M : int, let N : int> { static const int AREA = M * N; static const int HALF = AREA / 2; }
interface IConfig { static const int ROWS; static const bool WIDE; }
struct Big : IConfig { static const int ROWS = Config<2, 4>.HALF; static const bool WIDE = true; }
int rows<C : IConfig>() { int a[C.ROWS * (C.WIDE ? 2 : 1)]; return a.getCount() + power<C.ROWS>(2); }
void test() { EXPECT(rows<Big>(), 24); }
//// bit fields
struct Packed { uint low : 4; uint high : 12; int sign : 3; }
void test() { Packed p; p.low = 19 * one; p.high = 100; p.sign = -2; p.low++; EXPECT(p.low, 4); EXPECT(p.high, 100); EXPECT(p.sign, -2); EXPECT(sizeof(Packed), 4); }
//// composed policies
interface IOp { int apply(int x); }
struct Add : IOp { int n; int apply(int x) { return x + n; } }
struct Negate : IOp { int apply(int x) { return -x; } }
struct Chain<A : IOp, B : IOp> : IOp { A a; B b; int apply(int x) { return b.apply(a.apply(x)); } }
int run(IOp op) { return op.apply(1); }
void test() { Chain<Add, Chain<Negate, Add>> chain = { { 2 }, { {}, { 10 } } }; EXPECT(one == 1 ? run(chain) : run(Negate()), 7); }
//// code that an instance cannot reach
int factorial<let N : int>() { if (N == 0) return 1; return N * factorial<N - 1>(); }
float first<T>(T x) { if (T is float2) return x.x; else return 9; }
int last<let N : int>(int a[N]) { if (N > 2) return a[2]; else return a[N - 1]; }
void test() { int a[2] = { 5, 6 }; EXPECT(factorial<4>(), 24); EXPECT(first(float2(3)) + first(makeTuple(1)), 12); EXPECT(last(a), 6); }
//// buffers and arrays behind one interface
coherent RWStructuredBuffer<int> left;
int total<Items : IArray<int>>(Items items) { int s = 0; for (int i = 0; i < items.getCount(); i++) s += items[i]; return s; }
void mark(IRWArray<int> items) { items[3] = 7; }
void test() { int a[2] = { 5, 6 }; mark(left); EXPECT(total(left) + total(a) + total(int2(1, 1)), 20); EXPECT(sizeof(float3[2], Std430DataLayout), 28); }
//// methods of numbers
float area<T : __BuiltinFloatingPointType>(T r) { return (T.getPi() * r).scale(r).toFloat(); }
T same<T>(T x) { return (T)x; }
void test() { uint T = one, delta_t = 2; EXPECT((T) - 1 + (delta_t) * 2, 4); EXPECT(int(area(2.0)), 12); EXPECT(same(one).toInt64() << 32 > 0, true); }
