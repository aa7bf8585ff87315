"""A host that uses only a kernel's SPIR-V and reflection. Run it under the validation layers."""

from ctypes import addressof, c_uint32, c_uint64, pointer

import coopdsl
from coopdsl.runtime.vulkan import bindings as vk
from coopdsl.runtime.vulkan import find_device
from coopdsl.runtime.vulkan.context import DeviceContext, HandleOwner
from coopdsl.runtime.vulkan.loader import make_c_array
from tests.support.compilation import CASES_DIRECTORY, ROOT

COMPUTE = vk.SHADER_STAGE_COMPUTE_BIT
DESCRIPTOR_TYPES = {
    "uniform_buffer": vk.DESCRIPTOR_TYPE_UNIFORM_BUFFER,
    "storage_buffer": vk.DESCRIPTOR_TYPE_STORAGE_BUFFER,
}
MATRIX_PRELUDE = """using namespace linalg; static const let rows = CoopMatMatrixLayout.RowMajor;
typealias M<T : ICoopElement, let n : int, let use : CoopMatMatrixUse> = CoopMat<T, MemoryScope.Subgroup, n, n, use>;
typealias C<T : ICoopElement, let n : int> = M<T, n, CoopMatMatrixUse.MatrixAccumulator>;
"""
MULTIPLY_TEMPLATE = """coopMatMulAdd(M<{0}, {2}, CoopMatMatrixUse.MatrixA>.Load<rows>(A, 0, 16),
    M<{0}, {2}, CoopMatMatrixUse.MatrixB>.Load<rows>(A, 0, 16), C<{1}, {2}>(0)).Store<rows>(B, 0, 16);"""

# Declarations and body.
PROGRAMS = [
    *((f"StructuredBuffer<{t}> A;", "X[t] = A[t];") for t in ("half", "double", "int8_t", "int64_t", "bool")),
    *((f"RWStructuredBuffer<{t}> A;", "A[t] = A[t] + A[0];") for t in ("half", "int8_t", "uint16_t", "float3")),
    ("StructuredBuffer<uint8_t> A; RWStructuredBuffer<uint16_t> B;", "B[t] = A[t];"),
    ("RWStructuredBuffer<half> A;", "A[t] = half(X[t]);"),
    ("RWStructuredBuffer<half> A;", "A[t] = 1;"),
    ("uniform half scale;", "X[t] *= scale;"),
    ("[vk::push_constant] ConstantBuffer<P> p; struct P { half a; uint8_t b; };", "X[t] = float(p.a) + p.b;"),
    ("uniform half* p;", "X[t] = p[t];"),
    ("struct S { float a; float3 b; }; uniform S* p;", "X[t] = dot(p[t].b, p[0].b);"),
    ("struct S { float a; float3 b; }; StructuredBuffer<S, ScalarDataLayout> A;", "X[t] = A[t].b.x;"),
    ("struct S { float a[4]; }; ConstantBuffer<S, Std430DataLayout> A;", "X[t] = A.a[t & 3];"),
    ("RWByteAddressBuffer A;", "A.Store<half>(2 * t, half(A.Load<float>(64)));"),
    ("StructuredBuffer<float> A[3];", "X[t] = A[t % 3][0];"),
    ("groupshared half s[8];", "s[t] = half(X[t]); GroupMemoryBarrierWithGroupSync(); X[t] = s[7 - t];"),
    ("RWStructuredBuffer<uint64_t> A;", "InterlockedAdd(A[0], uint64_t(t));"),
    ("RWStructuredBuffer<Atomic<float>> A;", "A[0].add(X[t]);"),
    ("volatile RWStructuredBuffer<uint> A;", "InterlockedAdd(A[0], A[1]);"),
    ("uniform float* p;", "p[t] = 1; AllMemoryBarrierWithGroupSync(); X[t] = p[7 - t];"),
    ("", "X[t] = WaveActiveSum(X[t]) + WaveReadLaneAt(X[0], 1) + WaveActiveCountBits(X[t] > 0);"),
    ("RWStructuredBuffer<half> A;", "A[t] = WaveActiveMax(A[t]);"),
    ("RWStructuredBuffer<int64_t> A;", "A[t] = WavePrefixSum(A[t]);"),
    *(
        (f"{MATRIX_PRELUDE} StructuredBuffer<{a}> A; RWStructuredBuffer<{c}> B;", MULTIPLY_TEMPLATE.format(a, c, size))
        for a, c, size in (("half", "float", 8), ("half", "half", 16), ("int8_t", "int", 16), ("float", "float", 8))
    ),
    (MATRIX_PRELUDE, "C<float, 16>.Load<rows>(X, 0, 16).ReduceRow<16>(max).Store<rows>(X, 0, 16);"),
    (MATRIX_PRELUDE, "C<float, 8>(1).MapElement((uint r, uint c, float x) => x + r).Store<rows>(X, 0, 8);"),
    (
        f"{MATRIX_PRELUDE} volatile RWStructuredBuffer<uint> A;",
        "C<float, 8>(A[1]).Store<rows>(X, 0, 8); InterlockedOr(A[0], 1);",
    ),
]


def make_source(declarations, body):
    entry = f"[numthreads(8, 1, 1)] void main(uint t : SV_GroupIndex) {{ {body} }}"
    return f"RWStructuredBuffer<float> X; {declarations}\n{entry}"


def create_pipeline(kernel):
    """Follows docs/reference/reflection.md, on a device that has exactly the listed features."""
    reflection, physical = kernel.reflection, find_device()
    assert set(reflection["features"]) <= set(physical.features), reflection["features"]
    context = DeviceContext(physical, reflection["features"])
    api, owner = context.api, HandleOwner(context)
    bindings = [
        vk.DescriptorSetLayoutBinding(entry["binding"], DESCRIPTOR_TYPES[entry["kind"]], entry["count"], COMPUTE)
        for entry in reflection["bindings"]
    ]
    set_info = vk.DescriptorSetLayoutCreateInfo(
        bindingCount=len(bindings), pBindings=make_c_array(vk.DescriptorSetLayoutBinding, bindings)
    )
    set_layout = owner.create_handle(api.vkCreateDescriptorSetLayout, api.vkDestroyDescriptorSetLayout, set_info)
    layout_info = vk.PipelineLayoutCreateInfo(
        setLayoutCount=1,
        pSetLayouts=make_c_array(c_uint64, [set_layout]),
        pushConstantRangeCount=1,
        pPushConstantRanges=pointer(vk.PushConstantRange(COMPUTE, 0, 128)),
    )
    code = (c_uint32 * (len(kernel.spirv) // 4)).from_buffer_copy(kernel.spirv)
    module_info = vk.ShaderModuleCreateInfo(codeSize=len(kernel.spirv), pCode=code)
    size = vk.PipelineShaderStageRequiredSubgroupSizeCreateInfo(requiredSubgroupSize=reflection["subgroup_size"] or 0)
    stage = vk.PipelineShaderStageCreateInfo(
        pNext=addressof(size) if reflection["subgroup_size"] else None,
        flags=reflection["require_full_subgroups"] * vk.PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT,
        stage=COMPUTE,
        module=owner.create_handle(api.vkCreateShaderModule, api.vkDestroyShaderModule, module_info),
        pName=reflection["entry_point"].encode(),
    )
    layout = owner.create_handle(api.vkCreatePipelineLayout, api.vkDestroyPipelineLayout, layout_info)
    info = vk.ComputePipelineCreateInfo(stage=stage, layout=layout)
    owner.create_handle(api.vkCreateComputePipelines, api.vkDestroyPipeline, info, 0, 1)
    context.close()


def compile_kernels():
    for declarations, body in PROGRAMS:
        for target_env in ("vulkan1.1", "vulkan1.3"):
            yield coopdsl.compile(make_source(declarations, body), device="lavapipe", target_env=target_env)
    for declarations, body in PROGRAMS[-7], PROGRAMS[-2]:  # shapes that lavapipe has as fixed ones
        yield coopdsl.compile(make_source(declarations, body))
    specialized_size = "[vk::constant_id(0)] const uint N = 8; RWStructuredBuffer<float> X;"
    yield coopdsl.compile(specialized_size + "[numthreads(N, 1, 1)] void main() { X[0] = 1; }")
    for path in CASES_DIRECTORY / "kernels" / "gemm_tensor.slang", ROOT / "examples" / "matmul.slang":
        yield coopdsl.compile_file(path, device="lavapipe")


if __name__ == "__main__":
    for index, kernel in enumerate(compile_kernels()):
        print(f"pipeline {index}: {kernel.reflection['features']}", flush=True)
        create_pipeline(kernel)
