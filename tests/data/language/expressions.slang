//// literals
void test()
{
    EXPECT(0x1F + 010 + 0b11, 42); EXPECT(1.5e2f + .5 + 2. + 1.f, 153.5); EXPECT(0.5h + 1e0, 1.5); EXPECT(0xFFFFFFFFu, 4294967295.0l);
    EXPECT(sizeof(1ull), 8); EXPECT(sizeof(1ul), 4); EXPECT(sizeof(1ll), 8); EXPECT(sizeof(1.0l), 8); EXPECT(sizeof(1.0), 4);
    EXPECT((1ULL << 40) >> 38, 4); EXPECT(-2147483648 < 0, true); EXPECT(0x1p4, 16); EXPECT(1.0F + 1U, 2);
    EXPECT(isinf(1.#INF), true); EXPECT(isinf(1e39f * one), true); EXPECT(1.xxx.y, 1); EXPECT(0.5.xx.y, 0.5); EXPECT(2.0f.xx.y, 2);
}
//// C's spellings of integer types
unsigned int twice(unsigned int x) { return 2 * x; }
void test()
{
    unsigned int a = one; unsigned b = 2; const unsigned int c = (unsigned int)-1;
    EXPECT(twice(a + b), 6); EXPECT(c > 0, true);
    for (unsigned i = 0; i < 2; i++) b++;
    EXPECT(b, 4);
}
//// precedence
void test()
{
    int a = one, b = 2, c = 3;
    EXPECT(a + b * c - b / a % c, 5); EXPECT(a << b + 1, 8); EXPECT(a | b ^ c & b, 1); EXPECT(a < b == b < c, true);
    EXPECT(a ? b : c ? 4 : 5, 2); EXPECT(-a - -b, 1); EXPECT(!a + ~b, -3); EXPECT((a) - b, -1); EXPECT((int)-a, -1);
    EXPECT((a) * b, 2); EXPECT((a, b), 2); a = b = c += 2; EXPECT(a, 5); EXPECT((float)(a) / 2, 2.5); EXPECT((float)(int)2.7, 2);
}
//// angle brackets that compare
int both(bool a, bool b) { return int(a) * 2 + int(b); }
int pick<let N : int>(int x) { return N + x; }
void test()
{
    int a = one, b = 2, c = 3, d = 4; int2 v = int2(1, 2);
    EXPECT(both(a < b, c > d), 2); EXPECT(both(a < b, d > (c)), 3); EXPECT(both(v.x < b, c > v.y), 3);
    EXPECT(a < b >> 1, false); EXPECT(a < d >> a, true); EXPECT(a < (b >> 1), false); EXPECT(a < b ? c > d : d > c, false);
    EXPECT(pick<(3 > 2 ? 4 : 5)>(a), 5); EXPECT(pick<1 << 2>(a), 5); EXPECT(pick<(8 >> 1)>(a), 5); EXPECT(pick<-1>(a), 0);
    for (int i = 0; i < d >> a; i++) c++;
    for (int i = 0; i < d >> (a); i++) c++;
    EXPECT(c, 7);
    vector<int,2>w = v; Array<vector<int,2>,2> t = { w, w }; EXPECT(t[1].y, 2); EXPECT(a < b | d > a, true);
    EXPECT(a < b == d > a, true);
}
//// implicit scalar conversions
void test()
{
    int negative = -one; uint u = 1; uint8_t byte = 200; int8_t small = -100; half h = 2048; bool yes = 5 * one;
    EXPECT(negative < u, false); EXPECT(byte + byte, 144); EXPECT(byte + 200, 400); EXPECT(small * 2, -200); EXPECT(yes + yes, 2);
    EXPECT(h + 1.0f, 2049); EXPECT(h + 1, 2048); EXPECT(7 / 2 * 1.0, 3); EXPECT(7 / 2.0, 3.5); EXPECT(-7 / (2 * one), -3);
    EXPECT(-7 % (2 * one), -1); EXPECT(-7.5 % (2 * one), -1.5); int t = -2.9 * one; EXPECT(t, -2); EXPECT(int64_t(negative) + u, 0);
    EXPECT(uint64_t(small) >> 60, 15); EXPECT(int(byte) << 4, 3200); EXPECT(byte << 4, 128); EXPECT(small >> 1, -50);
    EXPECT(1 << byte / 50, 16);
    EXPECT(negative >> 1u, -1); EXPECT(sizeof(h * 2.0), 4); EXPECT(sizeof(h * 2), 2); EXPECT(~byte, 55);
    t *= 1.5; EXPECT(t, -2); t /= 2u; EXPECT(t, -1); byte += 100; EXPECT(byte, 44); h /= 4; EXPECT(h, 512);
}
//// short circuits
static int calls = 0;
bool counted(bool x) { calls++; return x; }
void test()
{
    bool no = one == 0;
    EXPECT(no && counted(true), false); EXPECT(!no || counted(true), true); EXPECT(calls, 0);
    EXPECT(no || counted(false) || counted(true) || counted(true), true); EXPECT(calls, 2);
    int x = no ? calls++ : calls--; EXPECT(x * 10 + calls, 21); EXPECT(no & counted(true), false); EXPECT(calls, 2);
    no ? x++ : x--; EXPECT(x, 1); EXPECT(!no && 10 / one == 10, true);
}
//// order of evaluation
int digits(int a, int b, int c) { return a * 100 + b * 10 + c; }
int bump(inout int x) { return ++x; }
void test()
{
    int i = one; EXPECT(digits(i++, i++, i++), 123); i = one; EXPECT(digits(i, bump(i), i), 122);
    int a[4] = { 0, 0, 0, 0 }; i = one; a[i++] += 5; EXPECT(a[1] * 10 + i, 52);
    i = one; int3 v = int3(i, ++i, i); EXPECT(digits(v.x, v.y, v.z), 122);
}
//// vectors and swizzles
void test()
{
    float4 v = float4(float2(1, 2), 3, 4 * one); EXPECT(v.wzyx.y, 3); v.xz = v.zx; EXPECT(v.x * 10 + v.b, 31);
    v.yw += 1; EXPECT(dot(v, 1.0), 12); v[one] = 9; EXPECT(v.g, 9); v.wzy.xy = float2(7, 8); EXPECT(v.z, 8); v.zw[one] = 2; EXPECT(v.w, 2);
    int3 n = 2; n <<= int3(0, 1, 2); EXPECT(n.z, 8); EXPECT(all(n > 1), true); EXPECT(select(n > 2, n, -n).x, -2); n++; EXPECT(n.x, 3);
    float2 f = n.xy; EXPECT((f / 2).y, 2.5); EXPECT(((float2)v).y, 9); EXPECT(float3(one).z, 1); EXPECT(one.xx.y, 1);
    vector<half, 3> h = { 1, 2, 3 }; EXPECT((h * h).z, 9); uint8_t4 bytes = uint8_t4(1, 2, 3, 4); EXPECT(bytes.w, 4);
    float4 zeros = {}; EXPECT(zeros.w, 0); float1 single = 3; EXPECT(single.x + single[0], 6); bool2 b = !bool2(true, false); EXPECT(b.y, true);
    float16_t2 p = float16_t2(1, 2); int32_t3 q = 1; EXPECT(p.y + q.z, 3); EXPECT(vector<int>(1, 2, 3, 4).w, 4);
}
//// small matrices
void test()
{
    float2x3 a = float2x3(1, 2, 3, 4, 5, 6 * one); float3x2 b = { { 1, 0 }, { 0, 1 }, { 2, 2 } };
    float2x2 c = mul(a, b); EXPECT(c[1][0], 16); EXPECT(c._m01, 8); EXPECT(c._22, 17); EXPECT(mul(a, float3(1, 1, 1)).y, 15);
    EXPECT(mul(float2(1, 1), a).z, 9); EXPECT(transpose(a)[2][one], 6); EXPECT((a * a)[1].y, 25); a[one].xy = 0; EXPECT(a[1][1], 0);
    c = float2x2(float2(1, 2), float2(3, 4)); EXPECT(determinant(c), -2); c *= 2; c[0][one] += 1; EXPECT(c[0][1], 5);
    matrix<int, 2, 2> m = int2x2(c); EXPECT((-m)[1][1], -8); float4x4 big = 1; EXPECT(((float2x2)big)[1][1], 1);
    float2x2 filled = { 3 }; EXPECT(filled[1][1], 3); float *p = nullptr, *q = p, plain = 2; EXPECT(sizeof(q) + sizeof(plain), 12);
}
//// arrays
static const int PRIMES[] = { 2, 3, 5, 7, };
static const float2 CORNERS[2][2] = { { { 0, 1 }, { 2, 3 } }, { float2(4, 5), float2(6, 7) } };
int sum<let N : int>(int values[N]) { int s = 0; for (int i = 0; i < N; i++) s += values[i]; return s; }
int unsized(int values[]) { return values.getCount(); }
int[2] pair(int x) { return { x, x + 1 }; }
void scale(inout int[2] p) { p[0] *= 2; p[1] *= 2; }
void test()
{
    EXPECT(PRIMES[one + 2], 7); EXPECT(sum(PRIMES), 17); EXPECT(CORNERS[one][0].y, 5); EXPECT(unsized(PRIMES), 4); EXPECT(pair(4)[one], 5);
    int grid[2][3] = { 1, 2, 3, 4, 5, 6 }; int row[3] = grid[one]; grid[1][0] = 0; EXPECT(row[0], 4); int[3][2] same = grid; EXPECT(same[1][2], 6);
    var p = pair(one); scale(p); EXPECT(p[1], 4); float partial[4] = { 1 }; EXPECT(partial[3], 0); int sized[PRIMES[1]]; EXPECT(sized.getCount(), 3);
    EXPECT(sizeof(grid) / sizeof(int), 6); EXPECT(countof(PRIMES), 4); int a[2] = { 1, 2 }, b = 3; EXPECT(a[1] + b, 5);
}
//// constants
static const uint TILE = 16, HALF = TILE / 2;
static const int LOG = firstbithigh(TILE);
static const float SCALE = 1.0 / sqrt(float(TILE));
static const uint3 SIZE = uint3(HALF, 2, 1);
static const bool WIDE = TILE > 8;
static const int LATER = EARLIER + 1;
static const int EARLIER = 1;
constexpr int factorial(int n) { int r = 1; for (int i = 2; i <= n; i++) r *= i; return r; }
groupshared float staged[WIDE ? TILE * SIZE.y : max(1, 2)];
void test()
{
    const int n = 3; float a[n * 2]; static const int m = n + 1; float b[m]; int c[factorial(3)];
    EXPECT(LOG, 4); EXPECT(SCALE, 0.25); EXPECT(staged.getCount() + a.getCount() + b.getCount() + c.getCount(), 48); EXPECT(LATER, 2);
    static_assert(TILE % 8 == 0, "whole tiles"); EXPECT(int.maxValue, 2147483647); EXPECT(float.minValue < 0, true);
}
//// statics
static int counter = 10;
static float2 origin;
int next() { static int calls = 0; return ++calls + counter; }
struct Registry { static int total; static const int LIMIT = 3; static void add() { total += LIMIT; } }
void test() { next(); counter += one; EXPECT(next(), 13); Registry.total = 0; Registry::add(); Registry.add(); EXPECT(Registry::total, 6); origin.x = 1; EXPECT(origin.x, 1); }
//// shared memory and its addresses
groupshared uint cells[8];
struct Pair { float a; int b[2]; }
groupshared Pair pairs[2];
void fill(inout uint target[8]) { for (uint i = 0; i < 8; i++) target[i] = i * i; }
void test()
{
    fill(cells); pairs[one].b[one] = 4; GroupMemoryBarrierWithGroupSync();
    uint old; InterlockedAdd(cells[3], 1, old); EXPECT(old * 100 + cells[3], 910); EXPECT(pairs[1].b[1], 4);
}
//// tuples
Tuple<int, float> split(float x) { return makeTuple(int(x), frac(x)); }
void test() { var t = split(2.25 * one); EXPECT(t._0, 2); t._1 += 1; EXPECT(t._1, 1.25); let s = t._1_0; EXPECT(s._1, 2); }
//// optionals
Optional<int> half_of(int x) { if (x % 2 != 0) return none; return x / 2; }
void test()
{
    let a = half_of(4 * one); let b = half_of(3);
    EXPECT(a.hasValue, true); EXPECT(a.value, 2); EXPECT(b == none, true); EXPECT(a != none, true);
    Optional<float2> c; c = float2(1, 2); EXPECT(c.value.y, 2); c = none; EXPECT(c.hasValue, false);
    int seen = 0; if (let x = a) seen += x; if (let y = b) seen += 100; else seen += 10;
    EXPECT(seen, 12);
}
//// words that are only sometimes keywords
struct Words { int layout; int set; int get; int func; int module; int property; int local; }
int kernel(int in_, int sample, int point, int line, int vector_) { return in_ + sample + point + line + vector_; }
void test()
{
    Words w = { 1, 2, 3, 4, 5, 6, 7 }; int layout = w.layout, global = w.local, local = 2, var_ = 1, where = 3, step = 1, min = 4, shared = 1;
    local += global; float out[2] = { 1, 2 }; out[1] *= 2; int extension = w.set + w.get + w.func + w.module + w.property;
    EXPECT(layout + local + out[1] + where + extension + min + step + shared, 43); EXPECT(kernel(1, 1, 1, 1, 1), 5); EXPECT((float)w.layout, 1);
}
//// pointers
struct Cell { int a; int b; }
uniform int* left;
int sum(const int* first, int* end) { int s = 0; for (int* p = (int*)first; p != end; p++) s += *p; return s; }
void test()
{
    for (int i = 0; i < 4; i++) left[i] = i + one;
    Cell* cells = (Cell*)(void*)left; Ptr<int> last = &cells[1].b; EXPECT(cells->b * 10 + (cells + 1)->a, 23); EXPECT(*last, 4);
    *--last += 10; EXPECT(last[-1] + last[0], 15); EXPECT(sum(left, left + 4), 20); EXPECT(last - left, 2); EXPECT(((int2*)left)[one].y, 4);
    int* nothing = nullptr; EXPECT(nothing == nullptr && left, true); EXPECT(*(int*)(uint64_t(left) + 4), 2); EXPECT(cells.a, 1);
}
//// names in other scripts
void test() { float größe = 2, α = 3; EXPECT(größe * α, 6); }
