// A GLSL kernel of gemm_shared.slang's size and shape, for timing glslang.
#version 450
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_EXT_control_flow_attributes : require

const uint kTile = 16, kSubgroup = 32, kWarps = 2, kRep = 2;
const uint kThreads = kWarps * kWarps * kSubgroup;
const uint kBlock = kWarps * kRep * kTile, kStep = 2 * kTile;
const uint kLdA = kStep + 8, kLdB = kBlock + 8;

layout(local_size_x = kThreads) in;
layout(push_constant) uniform Params { uint M; uint N; uint K; } pc;
layout(binding = 0) readonly buffer BufferA { float16_t A[]; };
layout(binding = 1) readonly buffer BufferB { float16_t B[]; };
layout(binding = 2) buffer BufferC { float C[]; };

shared float16_t sA[kBlock * kLdA];
shared float16_t sB[kStep * kLdB];
shared float sEdge[kWarps * kWarps * kTile * kTile];

#define TileA coopmat<float16_t, gl_ScopeSubgroup, kTile, kTile, gl_MatrixUseA>
#define TileB coopmat<float16_t, gl_ScopeSubgroup, kTile, kTile, gl_MatrixUseB>
#define TileC coopmat<float, gl_ScopeSubgroup, kTile, kTile, gl_MatrixUseAccumulator>
#define ROW_MAJOR gl_CooperativeMatrixLayoutRowMajor

void stage(uint tid, uvec2 origin, uint k0)
{
    for (uint i = tid; i < kBlock * kStep; i += kThreads)
    {
        uint r = i / kStep, c = i % kStep;
        float16_t v = float16_t(0);
        if (origin.y + r < pc.M && k0 + c < pc.K)
            v = A[(origin.y + r) * pc.K + k0 + c];
        sA[r * kLdA + c] = v;
    }
    for (uint i = tid; i < kStep * kBlock; i += kThreads)
    {
        uint r = i / kBlock, c = i % kBlock;
        float16_t v = float16_t(0);
        if (k0 + r < pc.K && origin.x + c < pc.N)
            v = B[(k0 + r) * pc.N + origin.x + c];
        sB[r * kLdB + c] = v;
    }
}

void storeGuarded(TileC tile, uint row, uint col)
{
    uint base = gl_SubgroupID * kTile * kTile;
    coopMatStore(tile, sEdge, base, kTile, ROW_MAJOR);
    barrier();
    for (uint i = gl_SubgroupInvocationID; i < kTile * kTile; i += kSubgroup)
    {
        uint r = row + i / kTile, c = col + i % kTile;
        if (r < pc.M && c < pc.N)
            C[r * pc.N + c] = sEdge[base + i];
    }
    barrier();
}

void main()
{
    uvec2 origin = gl_WorkGroupID.xy * kBlock;
    uint warpRow = (gl_SubgroupID / kWarps) * kRep * kTile;
    uint warpCol = (gl_SubgroupID % kWarps) * kRep * kTile;

    TileC acc[kRep][kRep];
    [[unroll]] for (uint i = 0; i < kRep; i++)
        [[unroll]] for (uint j = 0; j < kRep; j++)
            acc[i][j] = TileC(0.0);

    for (uint k0 = 0; k0 < pc.K; k0 += kStep)
    {
        stage(gl_LocalInvocationIndex, origin, k0);
        barrier();
        [[unroll]] for (uint k = 0; k < kStep; k += kTile)
        {
            TileB b[kRep];
            [[unroll]] for (uint j = 0; j < kRep; j++)
                coopMatLoad(b[j], sB, k * kLdB + warpCol + j * kTile, kLdB, ROW_MAJOR);
            [[unroll]] for (uint i = 0; i < kRep; i++)
            {
                TileA a;
                coopMatLoad(a, sA, (warpRow + i * kTile) * kLdA + k, kLdA, ROW_MAJOR);
                [[unroll]] for (uint j = 0; j < kRep; j++)
                    acc[i][j] = coopMatMulAdd(a, b[j], acc[i][j]);
            }
        }
        barrier();
    }

    bool interior = origin.y + kBlock <= pc.M && origin.x + kBlock <= pc.N && (pc.N & 3) == 0;
    [[unroll]] for (uint i = 0; i < kRep; i++)
        [[unroll]] for (uint j = 0; j < kRep; j++)
        {
            uint row = origin.y + warpRow + i * kTile, col = origin.x + warpCol + j * kTile;
            if (interior)
                coopMatStore(acc[i][j], C, row * pc.N + col, pc.N, ROW_MAJOR);
            else
                storeGuarded(acc[i][j], row, col);
        }
}
