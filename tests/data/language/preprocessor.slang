//// object and function macros
#define TILE 4
#define SQUARE(x) ((x) * (x))
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define NOTHING()
#define LONG(a, \
             b) \
    (a + \
     b)
void test() { NOTHING() EXPECT(SQUARE(TILE + one), 25); EXPECT(CEIL_DIV(SQUARE(3), TILE), 3); EXPECT(LONG(1, 2), 3); }
//// pasting and variadic macros
#define JOIN2(a, b) a##b
#define JOIN(a, b) JOIN2(a, b)
#define T float
#define CALL(f, ...) f(__VA_ARGS__)
#define FIRST(a, ...) a
#define DECLARE(n) int v##n = n;
#define NAMED(f, args...) f(args)
void test()
{
    JOIN(T, 3) v = JOIN(T, 3)(1, 2, 3);
    DECLARE(7)
    EXPECT(v.z + v7, 10); EXPECT(CALL(max, one, 5), 5); EXPECT(FIRST(2, 3, 4), 2); EXPECT(NAMED(min, 4, 9), 4);
}
//// conditionals
#define A 2
#if defined(A) && !defined B && A * 2 == 4 && UNDEFINED == 0
#  if A > 2
#    error not this
#  elif A < 1 || (A << 2) > 8
     it's never lexed "properly @
#  else
     static const int picked = 3;
#  endif
#else
#  unknown
#endif
#undef A
#ifdef A
#error undefined
#endif
#if 0x10 == 16u && 'a' == 97 && (1 ? 2 : 1 / 0) && -1 < 0
static const int other = 1;
#endif // a comment
#define LO 1
#define HI 9
#if LO < HI && HI > (LO)
static const int third = 1;
#endif
void test() { EXPECT(picked + other + third, 5); }
//// pragmas and other lines that mean nothing here
#pragma warning(disable: 30081)
#pragma something that nobody knows @
#language slang 2025
#line 100
#
void test()
{
    int sum = 0;
#pragma unroll
    for (int i = 0; i < 4; i++) sum += i;
    EXPECT(sum, 6);
}
//// a macro does not expand inside itself
static const int value = 3;
int twice(int x) { return 2 * x; }
#define value (value + 1)
#define twice(x) twice(twice(x))
void test() { EXPECT(value, 4); EXPECT(twice(one), 4); }
//// macros that make statements and types
#define FOR(i, n) [ForceUnroll] for (int i = 0; i < (n); ++i)
#define SWAP(a, b) do { let t = a; a = b; b = t; } while (0)
#define VEC(T, N) vector<T, N>
void test() { int a = one, b = 0; FOR(i, 3) FOR(j, 2) b++; SWAP(a, b); VEC(int, 2) v = {a, b}; EXPECT(v.x * 10 + v.y, 61); }
//// includes
#include "modules/once.h"
#include "modules/once.h"
#define HEADER "modules/once.h"
#include HEADER
void test() { EXPECT(fromHeader(HEADER_VALUE), 43); }
//// imports
import modules.maths.shapes;
import modules.two_words;
void test()
{
    Square s = { 3.0 }; EXPECT(totalArea(s, s), 18); EXPECT(geometry::SIDES, 4); EXPECT(included(), 8);
    EXPECT(configured(), 5);
}
//// a module's extern constant is set by its user
import modules.two_words;
export static const int SETTING = 11;
void test() { EXPECT(configured(), 11); }
//// a module's extern type is set by its user
import modules.linked;
struct Doubler : IStep { int apply(int x) { return 2 * x; } }
export struct Step : IStep = Doubler;
void test() { EXPECT(stepTwice(one), 4); }
