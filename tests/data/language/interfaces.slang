//// order of declaration
StructuredBuffer<float> a; [[vk::binding(1)]] StructuredBuffer<float> b; StructuredBuffer<float> unused; ByteAddressBuffer c;
[[vk::binding(0, 2)]] StructuredBuffer<float> d; namespace n { StructuredBuffer<float> e; } RWStructuredBuffer<float> o;
[numthreads(1, 1, 1)] void main() { o[0] = a[0] + b[0] + c.Load(0) + d[0] + n.e[0]; }
//// loose uniforms
StructuredBuffer<float> a; uniform uint M; float3 v; uniform float s; float t[2]; RWStructuredBuffer<float> o; uniform float* p; half2 h;
[numthreads(1, 1, 1)] void main() { o[0] = a[0] + M + v.x + s + t[1] + p[0] + h.x; }
//// loose uniforms beside explicit bindings
[[vk::binding(0)]] RWStructuredBuffer<float> o; uniform float s; StructuredBuffer<float> a; [[vk::binding(2)]] StructuredBuffer<float> b;
[numthreads(1, 1, 1)] void main() { o[0] = a[0] + s + b[0]; }
//// entry point parameters
StructuredBuffer<float> g;
struct P { float3 v; float w[2]; StructuredBuffer<float> inner; }
[numthreads(1, 1, 1)]
void main(uint3 id : SV_DispatchThreadID, uniform uint M, StructuredBuffer<float> a, uniform P p, uniform RWStructuredBuffer<float> o, uniform float* q)
{ o[0] = g[0] + a[0] + M + p.v.x + p.w[1] + p.inner[0] + *q; }
//// entry point parameters with bindings
struct P { float x; float y[2]; }
[numthreads(1, 1, 1)]
void main([[vk::binding(3, 1)]] uniform StructuredBuffer<float> a, ConstantBuffer<P> c, RWStructuredBuffer<float> o) { o[0] = a[0] + c.y[1]; }
//// imports
RWStructuredBuffer<float> o;
import modules.resources;
uniform float mine; StructuredBuffer<float> after;
[numthreads(1, 1, 1)] void main() { o[0] = theirs[0] + after[0] + mine + gain + deepest[0]; }
//// parameter blocks
struct Inner { float z; StructuredBuffer<float> c; }
struct P { float x; StructuredBuffer<float> a; float3 y; ParameterBlock<Inner> nested; ConstantBuffer<Inner> cb; }
struct Q { StructuredBuffer<float> b; }
ParameterBlock<P> p; ParameterBlock<Q> q; RWStructuredBuffer<float> o;
[numthreads(1, 1, 1)] void main() { o[0] = p.x + p.a[0] + p.y.x + q.b[0] + p.nested.z + p.nested.c[0] + p.cb.z + p.cb.c[0]; }
//// only parameter blocks
struct P { float x; RWStructuredBuffer<float> o; }
struct Q { StructuredBuffer<float> b; }
ParameterBlock<P> p; [[vk::binding(0, 3)]] ParameterBlock<Q> q; ParameterBlock<Q> r;
[numthreads(1, 1, 1)] void main(ParameterBlock<Q> s) { p.o[0] = p.x + q.b[0] + r.b[0] + s.b[0]; }
//// a parameter block and loose uniforms
struct P { float x; RWStructuredBuffer<float> o; }
ParameterBlock<P> p; uniform float s;
[numthreads(1, 1, 1)] void main() { p.o[0] = p.x + s; }
//// a parameter block before the entry point's buffers
struct P { float x; }
ParameterBlock<P> p;
[numthreads(1, 1, 1)] void main(RWStructuredBuffer<float> o) { o[0] = p.x; }
//// structs and arrays of buffers
struct T { StructuredBuffer<float> data; uint stride; }
T a; T b; StructuredBuffer<float> many[3]; RWStructuredBuffer<float> o;
[numthreads(1, 1, 1)] void main() { o[0] = a.data[a.stride] + b.data[b.stride] + many[1][0]; }
//// registers and cbuffers
cbuffer Sizes : register(b3) { uint M; float3 v; float w; }
cbuffer More { float2 k; };
StructuredBuffer<float> a : register(t1, space2); RWStructuredBuffer<float> o : register(u0); layout(set = 1, binding = 4) StructuredBuffer<float> b;
[numthreads(1, 1, 1)] void main() { o[0] = a[0] + M + v.x + w + k.x + b[0]; }
//// push constants
struct P { uint8_t a; float3 v; half h; float2 w[2]; float* p; bool flag; float3x3 m; double d; }
[[vk::push_constant]] ConstantBuffer<P> pc; RWStructuredBuffer<float> o;
[numthreads(1, 1, 1)] void main() { o[0] = pc.a + pc.v.x + pc.h + pc.w[1].x + *pc.p + float(pc.flag) + pc.m[1][2] + float(pc.d); }
//// a cbuffer as push constants
[[vk::push_constant]] cbuffer Sizes { uint M; float w[2]; }
RWStructuredBuffer<float> o;
[numthreads(1, 1, 1)] void main() { o[0] = M + w[1]; }
//// explicit offsets
struct P { [[vk::offset(16)]] float a; float b; [vk::offset(64)] float2 c; }
[vk::push_constant] P pc; RWStructuredBuffer<P> o;
[numthreads(1, 1, 1)] void main() { o[1].c = pc.a + pc.b + pc.c; }
//// packoffset
cbuffer Sizes { float a : packoffset(c1.y); float2 b : packoffset(c2); }
RWStructuredBuffer<float> o;
[numthreads(1, 1, 1)] void main() { o[0] = a + b.x; }
//// data layouts
struct I { double d; uint8_t b; }
struct S { half h; float3 v; I one; uint8_t after; I many[2]; uint8_t last; half3 w; float2x3 m; row_major float2x3 r; }
StructuredBuffer<S> a; StructuredBuffer<S, ScalarDataLayout> b; StructuredBuffer<S, Std140DataLayout> c; StructuredBuffer<S, CDataLayout> d;
ConstantBuffer<S> e; ConstantBuffer<S, ScalarDataLayout> f; ConstantBuffer<S, Std430DataLayout> g; StructuredBuffer<float3> v; RWStructuredBuffer<float> o;
[numthreads(1, 1, 1)] void main() { o[0] = a[1].v.x + b[1].v.x + c[1].v.x + d[1].v.x + e.v.x + f.v.x + g.v.x + v[1].x; }
//// inherited fields
struct B { float3 v; }; struct D : B { float w; uint8_t x; }; struct E : D { uint8_t y; uint lo : 3; uint16_t hi : 9; uint8_t z; };
StructuredBuffer<E> a; RWStructuredBuffer<float> o;
[numthreads(1, 1, 1)] void main() { o[0] = a[1].y; }
//// specialization constants
[vk::constant_id(1)] const int a = 1; [SpecializationConstant] const float b = 2; layout(constant_id = 5) const uint c = 3;
[vk::specialization_constant] const bool d = true; RWStructuredBuffer<float> o;
[numthreads(1, 1, 1)] void main() { o[0] = a + b + c + float(d); }
