//// misspelt names
struct Params { uint rows; uint columns; }
ConstantBuffer<Params> params; RWStructuredBuffer<float> output;
[numthreads(1, 1, 1)] void main(uint3 id : SV_DispatchThreadId)
{
    flaot x = 1; //~ unknown-name: did you mean `float`
    x += 1;
    ouptut[0] = 1; //~ unknown-name: did you mean `output`
    output[1] = params.colums; //~ unknown-member: did you mean `columns`
    GroupMemoryBarrierWithGroupsync(); //~ unknown-name: GroupMemoryBarrierWithGroupSync
    output[2] = id.w; //~ unknown-member: no component `w`
    output[3] = missing + alsoMissing; //~ unknown-name: `missing`
    output[4] = missing;
    output[5] = output.Length; //~ unknown-member: GetDimensions
}
//// names from other languages
[numthreads(1, 1, 1)] void main()
{
    vec4 v; //~ unknown-name: `float4`
    barrier(); //~ no-overload: barrier
    __syncthreads(); //~ unknown-name: GroupMemoryBarrierWithGroupSync
    uint i = gl_GlobalInvocationID.x; //~ unknown-name: SV_DispatchThreadID
    auto y = 1; //~ unknown-name: `var`
    float z = mix(1.0, 2.0, 0.5); //~ unknown-name: `lerp`
    float w = static_cast<float>(1); //~ unknown-name: T(x)
    uint t = threadIdx.x; //~ unknown-name: SV_GroupThreadID
}
//// a name used before or outside its scope
[numthreads(1, 1, 1)] void main()
{
    for (int index = 0; index < 2; index++) { }
    int a = index; //~ unknown-name: scope has ended
    int b = later; //~ unknown-name: declared later
    int later = 1;
}
//// missing semicolons
RWStructuredBuffer<float> output //~ syntax: expected `;`
struct S { int a } //~ syntax: expected `;`
[numthreads(1, 1, 1)] void main()
{
    float x = 1 //~ syntax: expected `;`
    float y = 2;
    output[0] = x + y //~ syntax: expected `;`
    output[1] = z; //~ unknown-name: `z`
}
//// syntax errors do not hide the errors of other functions
float f(float x) { return (x + 1; } //~ syntax: expected `)`
float g(float x)
{
    float y = x +; //~ syntax: expected an expression
    if x > 0 { y = 1; } //~ syntax: expected `(`
    for (int i = 0, i < 3; i++) { y += i; } //~ syntax: expected
    return y;
}
[numthreads(1, 1, 1)] void main() { float a = f(1) + g(2); float2 b = float3(1); } //~ type-mismatch: expected `float2`
//// a missing closing brace
void f()
{
    if (true) { //~ syntax: never closed
        int x = 1;
}
[numthreads(1, 1, 1)] void main() { }
//// an extra closing brace
void f() { }
} //~ syntax: `}`
[numthreads(1, 1, 1)] void main() { }
//// C++ syntax
void f(float& x) { } //~ syntax: inout
template<typename T> T g(T x) { return x; } //~ unsupported: generic
using Tile = float4; //~ syntax: typealias
[numthreads(1, 1, 1)] void main() { }
//// a keyword as a name
[numthreads(1, 1, 1)] void main() { int default = 1; } //~ syntax: keyword
//// an unclosed generic
StructuredBuffer<vector<float, 4> input; //~ syntax: `>`
[numthreads(1, 1, 1)] void main() { }
//// characters from a word processor
[numthreads(1, 1, 1)] void main() { int x = 2 − 1; } //~ bad-token: `-`
//// types that do not match
using namespace linalg;
typealias Acc = CoopMat<float, MemoryScope.Subgroup, 16, 16, CoopMatMatrixUse.MatrixAccumulator>;
typealias Narrow = CoopMat<half, MemoryScope.Subgroup, 16, 16, CoopMatMatrixUse.MatrixAccumulator>;
struct S { int a; }
void take(float3 v) { }
[numthreads(32, 1, 1)] void main()
{
    Narrow n = Acc(0); //~ matrix-conversion: Narrow(Acc(0))
    float3 v = float4(1); //~ type-mismatch: .xyz
    take(S(1)); //~ type-mismatch: expected `float3`, found `S`
    take(1, 2); //~ no-overload: takes 1 argument
    if (v > 0) { } //~ type-mismatch: `any` or `all`
    float f = 1.5 & 2; //~ bad-operands: `&`
    S s = { 1, 2 }; //~ bad-constructor: too many
    float r = take(v); //~ type-mismatch: returns no value
    float q = take; //~ type-mismatch: call it
}
//// read-only targets
StructuredBuffer<float> input; static const int N = 4; uniform float scale;
struct S { int a; void set() { a = 1; } } //~ read-only: [mutating]
void f(out int x) { x = 1; }
[numthreads(1, 1, 1)] void main()
{
    input[0] = 1; //~ read-only: RW
    let x = 1; x++; //~ read-only: `var`
    N = 5; //~ read-only: constant
    scale = 1; //~ read-only: uniforms
    f(3); //~ read-only: `out`
}
//// generics
interface IOp { float apply(float x); static int id(); }
struct Partial : IOp { float apply(float x) { return x; } } //~ unmet-constraint: `id`
struct Plain { }
float run<T : IOp>(T op) { return op.apply(1); }
T inner<T>(T x) { return x.nothing; } //~ unknown-member: in `inner<float>`
T outer<T>(T x) { return inner(x); }
T make<T>() { return T(0); }
[numthreads(1, 1, 1)] void main(uint n : SV_GroupIndex)
{
    run(Plain()); //~ unmet-constraint: does not conform to `IOp`
    outer(1.0); outer(1);
    make(); //~ generic-arguments: cannot deduce
    float a[n]; //~ not-constant: run time
    vector<float, 5> v; //~ bad-type: 1 to 4
}
//// control flow
int f(int x) { if (x > 0) return 1; } //~ missing-return: `f`
int g(int x) { return g(x - 1); } //~ recursion: calls itself
[numthreads(1, 1, 1)] void main()
{
    int a = 1; int a = 2; //~ redefinition: first defined here
    if (a > 0) break; //~ misplaced: `break`
    switch (a) { case 1: break; case 1: break; } //~ redefinition: twice
    else { } //~ syntax: `else`
}
//// a broken declaration is reported once
struct S { Missing m; int x; } //~ unknown-name: `Missing`
struct Node { Node next; } //~ recursion: contain itself
typealias T = CoopMat<half, MemoryScope.Subgroop, 16, 16, CoopMatMatrixUse.MatrixA>; //~ unknown-member: `Subgroup`
RWStructuredBuffer<S> output; static const int N = 4 / 0; //~ bad-constant: divides by zero
float f(S s, T t) { return s.x; }
[numthreads(1, 1, 1)] void main() { S s; T t; output[0].x = f(s, t); float a[N]; }
//// an error in a macro
#define LOAD(i) inptu[i]
StructuredBuffer<float> input;
[numthreads(1, 1, 1)] void main() { float x = LOAD(0); } //~ unknown-name: did you mean `input`
//// entry points
[numthreads(0, 1, 1)] void main(uint3 id : SV_ThreadID) { } //~ entry-point: SV_GroupThreadID
//// textures, and a specialization constant as a length
Texture2D<float> image; //~ unsupported: compute kernels
[vk::constant_id(0)] const int N = 4;
groupshared float staged[N]; //~ not-constant: specialization constant
[numthreads(1, 1, 1)] void main() { }
//// a missing module
import nowhere; //~ missing-file: nowhere.slang
[numthreads(1, 1, 1)] void main() { fromThere(); }
//// a missing semicolon before an attribute or a parenthesis
typealias Tile = CoopMat<float, MemoryScope.Subgroup, 16, 16, CoopMatMatrixUse.MatrixAccumulator>;
static const let ROWS = CoopMatMatrixLayout.RowMajor; RWStructuredBuffer<float> output;
RWStructuredBuffer<float> o //~ syntax: expected `;` after `o`
[[vk::binding(3)]] RWStructuredBuffer<float> p;
[numthreads(32, 1, 1)] void main(uint3 id : SV_DispatchThreadID)
{
    { o[0] = p[0]; }
    { Tile c = Tile(1) //~ syntax: expected `;` after `)`
      [ForceUnroll]
      for (int i = 0; i < 2; i++) c = c + c;
      c.Store<ROWS>(output, 0, 16); }
    { Tile c = Tile(1) //~ syntax: expected `;` at the end of this
      (c * 2.0).Store<ROWS>(output, 0, 16); }
    { int a = 1 //~ syntax: expected `;` after `1`
      ++a; }
}
//// an unclosed parenthesis at the end of a line
RWStructuredBuffer<float> output;
[numthreads(32, 1, 1)] void main(uint3 id : SV_DispatchThreadID)
{
    for (int i = 0; i < 4; i++ //~ syntax: expected `)` after `++`
{
output[i] = 1;
}
}
//// a comma for a semicolon
RWStructuredBuffer<float> output;
struct S {
float a, //~ syntax: expected `;`, found `,`
float b;
}
[numthreads(32, 1, 1)] void main(uint3 id : SV_DispatchThreadID)
{
    { S s; s.b = 1; }
}
//// loads without their arguments
typealias Tile = CoopMat<float, MemoryScope.Subgroup, 16, 16, CoopMatMatrixUse.MatrixAccumulator>;
static const let ROWS = CoopMatMatrixLayout.RowMajor; RWStructuredBuffer<float> output;
[numthreads(32, 1, 1)] void main(uint3 id : SV_DispatchThreadID)
{
    { Tile c = Tile.Load(output, 0, 16); } //~ generic-arguments: specify it explicitly, as in `Load<layout>`
    { Tile c = Tile.Load<RowMajor>(output, 0, 16); } //~ unknown-name: did you mean `CoopMatMatrixLayout.RowMajor`?
    { Tile c = Tile.Load<ROWS>(output, 0); } //~ no-overload: no overload of `Load` takes (RWStructuredBuffer<float>, int)
    { Tile c = Tile.Load<CoopMatMatrixUse.MatrixA>(output, 0, 16); } //~ type-mismatch: write `CoopMatMatrixLayout(CoopMatMatrixUse.MatrixA)`
    { Tile c = Tile(1); c[0, 1] = 2; } //~ bad-operands: `m[i]` indexes this invocation's elements; for rows and columns, use `MapElement`
    { let c = mul(Tile(1), Tile(1)); } //~ no-overload: the matrix product is `coopMatMulAdd(a, b, c)`
}
//// callbacks of another type
typealias Tile = CoopMat<float, MemoryScope.Subgroup, 16, 16, CoopMatMatrixUse.MatrixAccumulator>;
static const let ROWS = CoopMatMatrixLayout.RowMajor; RWStructuredBuffer<float> output;
int plus(int a, int b) { return a + b; }
struct S { float a; void set(float x) { a = x; } } //~ read-only: the method is not marked `[mutating]`
[numthreads(32, 1, 1)] void main(uint3 id : SV_DispatchThreadID)
{
    { Tile c = Tile(1); c = c.MapElement((r, k, v) => v); } //~ unknown-name: write it as `float r`
    { let r = Tile(1).ReduceRow<16>(plus); } //~ bad-callback: expected a function of the form `float
}
//// a matrix behind a constant pointer, or in a cbuffer
typealias Tile = CoopMat<float, MemoryScope.Subgroup, 16, 16, CoopMatMatrixUse.MatrixAccumulator>;
static const let ROWS = CoopMatMatrixLayout.RowMajor; RWStructuredBuffer<float> output;
cbuffer T {
float s;
Tile t; //~ matrix-storage: declare an array of `float` there, and
};
void f(const float* p) { Tile(1).Store<ROWS>(p, 0, 16); } //~ read-only: the writable kinds of buffer start with
[numthreads(32, 1, 1)] void main(uint3 id : SV_DispatchThreadID)
{

}
//// names that need a qualifier
RWStructuredBuffer<float> output;
struct P { int n; }; [[vk::push_constant]] P pc;
enum K { A, B }
namespace ns { float f() { return 1; } }
[numthreads(32, 1, 1)] void main(uint3 id : SV_DispatchThreadID)
{
    { output[n] = 1; } //~ unknown-name: did you mean `pc.n`?
    { K k = A; } //~ unknown-name: did you mean `K.A`?
    { output[0] = f(); } //~ unknown-name: did you mean `ns.f`?
}
//// a missing requirement is reported once
RWStructuredBuffer<float> output;
interface I { int f(); }
struct S : I { int g() { return 1; } } //~ unmet-constraint: `S` lacks a member `f` as the
int u<T : I>(T t) { return t.f(); }
[numthreads(32, 1, 1)] void main(uint3 id : SV_DispatchThreadID)
{
    { u(S()); }
}
//// unknown names in generics that are never used
RWStructuredBuffer<float> output;
T f<T>(T a) {
return a + undefinedThing; //~ unknown-name: cannot find `undefinedThing` in this scope
}
struct G<T> { T v;
T get() { return vv; } //~ unknown-name: cannot find `vv` in this scope
}
[numthreads(32, 1, 1)] void main(uint3 id : SV_DispatchThreadID)
{
    { G<int> g; g.v = 1; }
}
//// statements from other languages
typealias Tile = CoopMat<float, MemoryScope.Subgroup, 16, 16, CoopMatMatrixUse.MatrixAccumulator>;
static const let ROWS = CoopMatMatrixLayout.RowMajor; RWStructuredBuffer<float> output;
struct S { int a; }
[numthreads(32, 1, 1)] void main(uint3 id : SV_DispatchThreadID)
{
    { Tile c = Tile(1); c = c.MapElement([](uint r, uint k, float v) { return v; }); } //~ syntax: a list of values is `{ a,
    { if (id.x == 1 and id.y == 2) output[0] = 1; } //~ syntax: write `&&`
    { __shared__ float t[4]; //~ syntax: in Slang, write `groupshared`
      t[0] = 1; }
    { switch (id.x) { case 1 output[0] = 1; break; } } //~ syntax: expected `:`, found `output`
    { S s = { .a = 1 }; //~ syntax: fields cannot be named in braces; give
      output[0] = s.a; }
    { S s = new S(1); } //~ syntax: a value is made with `T(arguments)`
}
//// restated generic arguments
typealias Tile = CoopMat<float, MemoryScope.Subgroup, 16, 16, CoopMatMatrixUse.MatrixAccumulator>;
static const let ROWS = CoopMatMatrixLayout.RowMajor; RWStructuredBuffer<float> output;
typealias Half<let use : CoopMatMatrixUse> = CoopMat<half, MemoryScope.Subgroup, 16, 16, use>;
[numthreads(32, 1, 1)] void main(uint3 id : SV_DispatchThreadID)
{
    { let a = Half<CoopMatMatrixUse.MatrixA>(1); let b = Half<CoopMatMatrixUse.MatrixB>(1);
      coopMatMulAdd<float, false, half, half, float, MemoryScope.Subgroup, 16, 8, 16>(a, b, Tile(0)); } //~ muladd-shape: the optional generic arguments are the three
    { CoopMat<float, MemoryScope.Subgroup, 8, 8, CoopMatMatrixUse.MatrixA> small; small.copyFrom(Tile(1)); } //~ matrix-conversion: a cast cannot change the shape from
}
//// types that an existential cannot hold
RWStructuredBuffer<float> output;
interface I { int f(); }
struct Plain : I { int f() { return 0; } }
struct G<let N : int> : I { int f() { return N; } }
RWStructuredBuffer<I> many; //~ unsupported: make the code generic, with `<T :
[numthreads(32, 1, 1)] void main(uint3 id : SV_DispatchThreadID)
{
    { I value = Plain();
      value = G<2>(); } //~ unsupported: it holds the conforming structs that are
}
//// a misspelt keyword
RWStructuredBuffer<float> output;
strcut S //~ syntax: did you mean `struct`?
{
    int a;
};
[numthreads(32, 1, 1)] void main(uint3 id : SV_DispatchThreadID)
{

}
//// a misspelt `return`
RWStructuredBuffer<float> output;
float f(float x) { retrun x; } //~ unknown-name: did you mean `return`?
[numthreads(32, 1, 1)] void main(uint3 id : SV_DispatchThreadID)
{

}
//// a missing opening brace
RWStructuredBuffer<float> output;
float f(float x) //~ syntax: expected `{` after `)`
    return x;
}
[numthreads(32, 1, 1)] void main(uint3 id : SV_DispatchThreadID)
{

}
//// a missing opening brace on one line
RWStructuredBuffer<float> output;
float f(float x) return x; } //~ syntax: expected `;` or `{`, found `return`
[numthreads(32, 1, 1)] void main(uint3 id : SV_DispatchThreadID)
{

}
//// a second closing brace on a line
RWStructuredBuffer<float> output;
float f(float x) { return x; } } //~ syntax: remove it, or add the missing `{`
[numthreads(32, 1, 1)] void main(uint3 id : SV_DispatchThreadID)
{

}
//// a missing semicolon after braces
RWStructuredBuffer<float> output;
struct S { int a; }
[numthreads(32, 1, 1)] void main(uint3 id : SV_DispatchThreadID)
{
    { S s = {} //~ syntax: expected `;` after `}`
      s.a = 1; }
}
//// an unclosed list of generic parameters
RWStructuredBuffer<float> output;
struct Layer<T, let N : int //~ syntax: expected `,` or `=` or `>` after
{
 T a;
};
[numthreads(32, 1, 1)] void main(uint3 id : SV_DispatchThreadID)
{

}
//// a length that is not `const`
static int size = 4;
groupshared float tile[size]; //~ not-constant: this is not `const`
[numthreads(1, 1, 1)] void main() { }
//// an invalid declaration causes no further error in a lambda
[numthreads(1, 1, 1)] void main()
{
    let first = 1 2; //~ syntax: expected `;`
    let f = (int x) => x + first;
}
//// a bad size through a generic alias
typealias Square<let N : int> = CoopMat<float, MemoryScope.Subgroup, N, N, CoopMatMatrixUse.MatrixAccumulator>;
[numthreads(32, 1, 1)] void main()
{
    Square<0> tile; //~ matrix-shape: 0 rows
}
//// a local's address escapes
static float total; groupshared float near[4];
void selected(bool first) { float x = 0, y = 0; *(first ? &x : &y) = 1; } //~ unsupported: local's address
void moved() { float a[2] = {}; float* q = &a[0]; q++; } //~ unsupported: local's address
void stored() { float x = 0; float* q[1] = { &x }; } //~ type-mismatch: cannot be stored
void fixed(const float x[2]) { let q = &x[0]; } //~ bad-operands: has no address
void outer() { let q = &total; } //~ unsupported: `static`
void mixed(bool first, float* far) { *(first ? &near[0] : far) = 1; } //~ type-mismatch: cannot be stored
void mapped() { let read = (float* q) => *q; read(&near[0]); } //~ type-mismatch: cannot be stored
[numthreads(1, 1, 1)] void main() {}
//// unsupported slangc features
struct List { uint length; float items[]; } //~ unsupported: unsized array
[numthreads(1, 1, 1)] void main()
{
    let now = getRealtimeClock(); //~ unsupported: `getRealtimeClock`
    DescriptorHandle<RWByteAddressBuffer> handle; //~ unsupported: `DescriptorHandle`
}
//// a raw string
[numthreads(1, 1, 1)] void main() { printf(R"(text)"); } //~ unsupported: raw strings
