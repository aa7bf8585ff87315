//// loops
void test()
{
    int s = 0;
    for (int i = 0, j = 10; i < j; i += 2, j--) s++;
    EXPECT(s, 4);
    int k = 0; while (true) { if (++k == 2) continue; if (k > 4 * one) break; s += k; }
    EXPECT(s, 12);
    do { s--; if (s > 9) continue; s -= 5; } while (s > 5);
    EXPECT(s, 4);
    for (;;) { if (s++ > 6) break; }
    for (k = 0; k < 3; ++k);
    for (uint i = 3; i-- > 0;) s += i;
    for (var f = 0.0; f < 1; f += 0.25) s++;
    EXPECT(s + k, 18);
}
//// loop attributes
void test()
{
    int s = 0;
    [unroll] for (int i = 0; i < 4; i++) { if (i == one) continue; s += i; }
    [ForceUnroll] for (int i = 0; i < 8; i++) { if (i > 2 * one) break; s += 10; }
    [loop] for (int i = 0; i < 2; i++) [unroll(2)] for (int j = 0; j <= i; j++) s += 100;
    [MaxIters(8)] while (s < 336) s++;
    [[unroll]] for (int i = 8; i > 0; i >>= 1) s += 1000;
    [branch] if (one == 1) s++; [flatten] if (one == 2) s = 0;
    EXPECT(s, 4337);
}
//// labelled breaks
void test()
{
    int s = 0;
    outer: for (int i = 0; i < 5; i++) for (int j = 0; j < 5; j++) { if (i * j == 6 * one) break outer; s++; }
    EXPECT(s, 13);
}
//// switches
int classify(int x)
{
    int r = 0;
    switch (x)
    {
    case 0: case 1: r += 1;
    case 2: r += 10; break;
    default: r += 100;
    case 5: { int t = 1000; r += t; break; }
    case -1: return -1;
    case 3 + 4: if (r == 0) break; r = 9;
    }
    return r;
}
int always(uint x) { switch (x) { case 0u: return 5; default: return 6; } }
void test()
{
    EXPECT(classify(one), 11); EXPECT(classify(2 * one), 10); EXPECT(classify(9 * one), 1100); EXPECT(classify(5 * one), 1000);
    EXPECT(classify(-one), -1); EXPECT(classify(7 * one), 0); EXPECT(always(one), 6);
    int s = 0; for (int i = 0; i < 4 * one; i++) { switch (i) { case 1: continue; case 2: break; default: s += 10; } s++; }
    EXPECT(s, 23); switch (s) { }
}
//// early returns
int search(int limit) { for (int i = 0; i < 9; i++) for (int j = 0; j < 9; j++) if (i * j > limit) return i * 10 + j; return -1; }
void clampTo(inout int x) { if (x < 3) return; x = 3; }
int forever(int x) { while (true) { if (x > 9) return x; x *= 2; } }
int branches(int x) { if (x > 0) return 1; else if (x < 0) return -1; else return 0; }
void test() { EXPECT(search(20 * one), 37); EXPECT(search(99 * one), -1); int x = 7 * one; clampTo(x); EXPECT(x, 3); EXPECT(forever(one), 16); EXPECT(branches(-one), -1); }
//// scopes
static int x = 1;
namespace inner { static const int x = 7; int both() { return x + ::x; } }
void test()
{
    EXPECT(x, 1); int x = 2; { int x = 3; EXPECT(x + ::x, 4); } EXPECT(x, 2); EXPECT(inner.both(), 8);
    for (int x = 0; x < 1; x++) { int y = x; } if (x) { int y = 1; } else { float y = 2; }
    let a = 1; var b = a; b++; let c : float = b; var d : int2; d = 3; const float e = c / 4; const float f = 2; EXPECT(e + d.y + f, 5.5);
    typedef float2 P; typealias Q = P[2]; struct Local { Q q; } Local l = {}; EXPECT(l.q[1].y, 0);
}
//// defer
void work(inout int x) { defer x *= 2; defer { x += 1; } if (x > 5) return; x += 10; }
void test() { int a = one, b = 6; work(a); work(b); EXPECT(a, 24); EXPECT(b, 14); }
//// target switch
int which() { __target_switch { case cuda: __intrinsic_asm "x"; case spirv: return 1; default: return nowhere(); } }
void test() { EXPECT(which(), 1); }
