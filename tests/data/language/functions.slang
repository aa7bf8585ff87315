//// overloads
int f(int x) { return 1; } int f(uint x) { return 2; } int f(float x) { return 3; } int f(half x) { return 4; }
int f(float2 x) { return 5; } int f(int a, int b = 2) { return 6; }
int g(float x) { return 1; } int g<T>(T x) { return 2; } int g<T, let N : int>(vector<T, N> x) { return 3; }
float max(float a, float b, float c) { return max(max(a, b), c); }
float saturate(float x) { return 42; }
void test()
{
    EXPECT(f(1u), 2); EXPECT(f(1.0), 3); EXPECT(f(1.0h), 4); EXPECT(f(int2(1)), 5); EXPECT(f(1, 1), 6); EXPECT(f(uint8_t(1)), 2);
    EXPECT(g(1.0), 1); EXPECT(g(1), 2); EXPECT(g(int3(1)), 2); EXPECT(max(1, 5, 3), 5); EXPECT(saturate(2.0), 42);
}
//// declarations come in any order
int declared(int x, int y = 5);
void test() { EXPECT(later(one) + declared(1, 2), 5); EXPECT(declared(1), 6); EXPECT(modern(2), 4); }
int later(int x) { return x + 1; }
int declared(int x, int y) { return x + y; }
func modern(x : int) -> int { return 2 * x; }
//// attributes and modifiers
[ForceInline] static inline float a(const float x) { return x; }
[require(spirv, cooperative_matrix)] [noinline] float b(in float x) { x += 1; return x; }
[require(cuda_glsl_hlsl_spirv, sm_6_0 + subgroup_basic)] [[nodiscard]] public float c(const in float x) { return x; };
[__unsafeForceInlineEarly] [PreferRecompute] [Differentiable] precise float d(no_diff float x, uniform int y) { return x + y; }
[ForceInline][__readNone] int e(void) { return 1; }
void test() { float x = one; EXPECT(a(x) + b(x) + c(x) + d(x, 1) + x + e(), 8); }
//// out and inout
static int global = 1;
void both(inout int a, inout int b) { a += 1; b += 10; }
int peek(inout int a) { a = 50; return global; }
void split(float x, out int integer, out float rest) { integer = int(x); rest = x - integer; }
void swap<T>(inout T a, inout T b) { T t = a; a = b; b = t; }
void inAndOut(in out int x) { x *= 2; }
void test()
{
    EXPECT(peek(global), 50); EXPECT(global, 50); uint integer; float4 v = 0; split(2.5 * one, integer, v.z); EXPECT(integer + v.z, 2.5);
    int a[3] = { 1, 2, 3 }; int i = 0; both(i, a[i]); EXPECT(a[0] * 10 + a[1], 112); swap(a[one], a[2]); EXPECT(a[1], 3);
    v = float4(1, 2, 3, 4); swap(v.xy, v.wz); EXPECT(v.x * 10 + v.w, 41); inAndOut(a[2]); EXPECT(a[2], 4);
}
//// functions as arguments
float twice(float x) { return 2 * x; }
float viaType(functype(float) -> float f, float x) { return f(f(x)); }
float viaInterface(IFunc<float, float> f, float x) { return f(x); }
float viaGeneric<F : IFunc<float, float>>(F f, float x) { return f(x); }
T fold<T, F : IFunc<T, T, T>, let N : int>(T items[N], F f) { T r = items[0]; for (int i = 1; i < N; i++) r = f(r, items[i]); return r; }
vector<float, 2> viaVector(functype(float) -> vector<float, 2> f) { return f(1); }
struct Adder : IFunc<float, float> { float amount; float operator()(float x) { return x + amount; } }
void test()
{
    float k = 3 * one; Adder add = { 5 }; let scale = (float x) => x * k; int items[3] = { 4, 9, 2 };
    EXPECT(viaType(twice, 1), 4); EXPECT(viaInterface(scale, 2), 6); EXPECT(viaGeneric(add, 1), 6); EXPECT(add(2), 7);
    EXPECT(viaGeneric((float x) => { if (x > 0) return k; return -k; }, -1), -3); EXPECT(fold(items, (int a, int b) => max(a, b)), 9);
    k = 100; EXPECT(scale(1), 3); let nested = (int a) => { let inner = (int b) => a + b + items[one]; return inner(1); }; EXPECT(nested(2), 12);
    let constant = () => 7; EXPECT(constant(), 7); EXPECT(viaVector((float x) => float2(x, 2)).y, 2);
}
//// namespaces
namespace a { static const int v = 1; int f() { return v; } namespace b { struct S { int x; static int g() { return f() + 1; } } } }
namespace a { int h() { return f() + 10; } }
namespace a.b { typealias T = S; } namespace c::d { enum E { X = 5 } }
using namespace c::d;
namespace e { using a.b; int k() { return S::g(); } }
void test() { a::b::T s = { 3 }; a.b.S t = s; using namespace a; EXPECT(t.x + h() + b::S::g() + int(E.X) + e.k(), 23); }
//// resources as values
RWStructuredBuffer<int> left; RWStructuredBuffer<int> right;
struct View { RWStructuredBuffer<int> data; uint start; __subscript(uint i) -> int { get { return data[start + i]; } [nonmutating] set { data[start + i] = newValue; } } }
void put(RWStructuredBuffer<int> target, int value) { target[0] = value; }
RWStructuredBuffer<int> pick<let first : bool>() { if (first) return left; else return right; }
void test()
{
    put(left, 3); put(pick<false>(), 4); let view = View(right, 2); view[one] = 8; view[1] += 1; var alias = left; alias[1] = 6;
    EXPECT(left[0] * 10 + right[0], 34); EXPECT(right[3], 9); EXPECT(left[1], 6);
}
//// a resource selected at run time
RWStructuredBuffer<int> left; RWStructuredBuffer<int> right;
void test() { for (int i = 0; i < 2 * one; i++) { if (i == 0) left[0] = 1; else right[0] = 2; } EXPECT(left[0] * 10 + right[0], 12); }
//// the address of a local
struct Counter { int count; float3 v; [mutating] void step() { count++; } }
void put(float* q, float value) { *q = value; }
float sum(const float* q, int n) { float s = 0; for (int i = 0; i < n; i++) s += q[i]; return s; }
void advance(Counter* c) { c->step(); c.v.y = 3; }
void exchange<T>(T* a, T* b) { let saved = *a; *a = *b; *b = saved; }
int next(int* q) { return ++*q; }
void test()
{
    float x = 1; float* q = &x; for (int i = 0; i < 3 * one; i++) *q += 1; EXPECT(x, 4);
    for (int i = 0; i < 2 * one; i++) put(q, x * 2); EXPECT(x, 16);
    float a[4] = { 1, 2, 3, 4 }; let middle = &a[one]; middle[1] = 10; EXPECT(sum(middle, 3 * one) + *(middle - 1), 17);
    Counter c = {}; advance(&c); advance(&c); EXPECT(c.count * 10 + c.v.y, 23);
    int m = one, n = 2; exchange(&m, &n); EXPECT(m * 10 + n, 21);
    EXPECT(dot(int2(m, next(&m)), int2(10, 1)), 23);
}
