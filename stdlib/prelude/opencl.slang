// OpenCL C's spelling of cooperative matrices, and the built-ins that such kernels use.

static const int CLK_COOPERATIVE_MATRIX_SCOPE_SUBGROUP = 3;
static const int CLK_COOPERATIVE_MATRIX_A = 0;
static const int CLK_COOPERATIVE_MATRIX_B = 1;
static const int CLK_COOPERATIVE_MATRIX_ACCUMULATOR = 2;
static const int CLK_COOPERATIVE_MATRIX_LAYOUT_ROW_MAJOR = 0;
static const int CLK_COOPERATIVE_MATRIX_LAYOUT_COLUMN_MAJOR = 1;

[__intrinsic(opencl_load)] __CoopMat coop_mat_load(__Any source, int layout, __Scalar stride);
[__intrinsic(opencl_store)] void coop_mat_store(__Any destination, __CoopMat matrix, int layout, __Scalar stride);
[__intrinsic(opencl_init)] __CoopMat coop_mat_init(__Scalar value);
[__intrinsic(multiply_add)] __CoopMat coop_mat_mulAdd(__CoopMat a, __CoopMat b, __CoopMat c);
[__intrinsic(multiply_add)] __CoopMat coop_mat_muladd(__CoopMat a, __CoopMat b, __CoopMat c);
uint coop_mat_length<T : __CoopMat>(T matrix) { return T.GetLength(); }

[__intrinsic(builtin, GlobalInvocationId)] uint3 __globalId();
[__intrinsic(builtin, LocalInvocationId)] uint3 __localId();
[__intrinsic(builtin, WorkgroupId)] uint3 __groupId();

size_t get_global_id(uint axis) { return __globalId()[axis]; }
size_t get_local_id(uint axis) { return __localId()[axis]; }
size_t get_group_id(uint axis) { return __groupId()[axis]; }
size_t get_local_size(uint axis) { return WorkgroupSize()[axis]; }
size_t get_num_groups(uint axis) { return WorkgroupCount()[axis]; }
size_t get_global_size(uint axis) { return get_local_size(axis) * get_num_groups(axis); }
uint get_sub_group_id() { return WaveGetWaveIndex(); }
uint get_sub_group_local_id() { return WaveGetLaneIndex(); }
uint get_sub_group_size() { return WaveGetLaneCount(); }
uint get_num_sub_groups() { return WaveGetNumWaves(); }

static const uint CLK_LOCAL_MEM_FENCE = 1;
static const uint CLK_GLOBAL_MEM_FENCE = 2;

void barrier(constexpr uint fences)
{
    if (fences & CLK_GLOBAL_MEM_FENCE)
        AllMemoryBarrierWithGroupSync();
    else
        GroupMemoryBarrierWithGroupSync();
}

void sub_group_barrier(constexpr uint fences)
{
    if (fences & CLK_GLOBAL_MEM_FENCE)
        AllMemoryBarrierWithWaveSync();
    else
        GroupMemoryBarrierWithWaveSync();
}
