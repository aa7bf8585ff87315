"""A kernel's compute pipeline and descriptor sets."""

from collections.abc import Mapping
from ctypes import addressof, byref, c_uint32, c_uint64, c_void_p, create_string_buffer, pointer
from math import prod

from coopdsl.diagnostics.source import Span
from coopdsl.ir import Global, types
from coopdsl.ir.enums import GlobalKind
from coopdsl.ir.layout import round_up
from coopdsl.runtime.arguments.binding import BoundArguments
from coopdsl.runtime.arguments.memory import Allocation, ArgumentSlice, make_argument_error
from coopdsl.runtime.backend import depends_on_subgroup_size
from coopdsl.runtime.device_selection import make_run_error
from coopdsl.runtime.vulkan import bindings as vk
from coopdsl.runtime.vulkan.buffers import Buffer
from coopdsl.runtime.vulkan.context import DeviceContext, HandleOwner
from coopdsl.runtime.vulkan.loader import make_c_array
from coopdsl.runtime.vulkan.requirements import check_kernel
from coopdsl.spirv.float_controls import restrict_float_controls
lazy from coopdsl.compiler.compiled_module import CompiledModule

_COMPUTE_STAGE = vk.SHADER_STAGE_COMPUTE_BIT
_UNIFORM_BUFFER, _STORAGE_BUFFER = vk.DESCRIPTOR_TYPE_UNIFORM_BUFFER, vk.DESCRIPTOR_TYPE_STORAGE_BUFFER


class DescriptorBinding:
    """A binding in a descriptor set. Several globals may alias it."""

    def __init__(self, variable: Global) -> None:
        buffer = variable.type.element if isinstance(variable.type, types.Array) else variable.type
        assert isinstance(buffer, types.Buffer)
        self.variables = [variable]
        self.set_index, self.binding_index = variable.set, variable.binding
        self.descriptor_type = _UNIFORM_BUFFER if buffer.is_uniform else _STORAGE_BUFFER
        self.descriptor_count = types.count_components(variable.type) or 1
        self.range_alignment = 16 if buffer.is_uniform else 1

    def get_slices(self, bound: BoundArguments) -> list[ArgumentSlice]:
        first, *others = (bound.buffers[variable] for variable in self.variables)
        for other in others:
            if len(other) != len(first) or not all(map(_is_same_memory, first, other, strict=False)):
                message = f"`{first[0].name}` and `{other[0].name}` have the same binding, so they take the same array"
                raise make_argument_error(message, other[0].span)
        return first


def _is_same_memory(first: ArgumentSlice, second: ArgumentSlice) -> bool:
    if (first.allocation, first.offset, first.size) == (second.allocation, second.offset, second.size):
        return True
    return (
        not (first.allocation.writable or second.allocation.writable)
        and first.read_bytes().data == second.read_bytes().data
    )


class ComputePipeline(HandleOwner):
    """It has no reference to its kernel, so that the device can cache it under a weak key.

    `flags` are its VkPipelineCreateFlags.
    """

    def __init__(
        self,
        context: DeviceContext,
        kernel: CompiledModule,
        bound: BoundArguments,
        subgroup_size: int | None,
        flags: int = 0,
    ) -> None:
        self.subgroup_size = check_kernel(
            context.physical_device, context.features, kernel, bound.workgroup_size, subgroup_size
        )
        super().__init__(context)
        used = [variable for variable in kernel.module.globals if variable in kernel.binary.used_globals]
        self.push_variable = next((variable for variable in used if variable.kind is GlobalKind.PUSH), None)
        self.push_size = round_up(bound.push_constants[self.push_variable].size, 4) if self.push_variable else 0
        bindings: dict[tuple[int, int], DescriptorBinding] = {}
        for variable in used:
            if variable.kind is GlobalKind.BUFFER:
                binding = bindings.setdefault(
                    (variable.set, variable.binding), new_binding := DescriptorBinding(variable)
                )
                if (binding.descriptor_type, binding.descriptor_count) != (
                    new_binding.descriptor_type,
                    new_binding.descriptor_count,
                ):
                    message = f"`{variable.name}` and `{binding.variables[0].name}` share a binding, but differ in kind"
                    raise make_argument_error(message, variable.span)
                binding.variables += [variable] * (binding is not new_binding)
        self.bindings = list(bindings.values())
        self._create_layout(kernel.module.entry.span)
        self._create_pipeline(kernel, bound, bool(subgroup_size) or depends_on_subgroup_size(kernel), flags)

    def _create_layout(self, span: Span) -> None:
        api, physical, limits = self.context.api, self.context.physical_device, self.context.physical_device.limits
        set_count = max((binding.set_index + 1 for binding in self.bindings), default=0)
        totals = {
            type: sum(b.descriptor_count for b in self.bindings if b.descriptor_type == type)
            for type in (_UNIFORM_BUFFER, _STORAGE_BUFFER)
        }
        for count, limit, resource in (
            (self.push_size, limits.maxPushConstantsSize, "bytes of push constants"),
            (set_count, limits.maxBoundDescriptorSets, "descriptor sets"),
            (totals[_UNIFORM_BUFFER], limits.maxPerStageDescriptorUniformBuffers, "constant buffers"),
            (totals[_STORAGE_BUFFER], limits.maxPerStageDescriptorStorageBuffers, "buffers"),
        ):
            if count > limit:
                message = f"the kernel has {count} {resource}; {physical.name} allows {limit}"
                raise make_run_error("device-lacks", message, span)
        layouts = make_c_array(c_uint64, [self._create_set_layout(set) for set in range(set_count)])
        info = vk.PipelineLayoutCreateInfo(
            setLayoutCount=set_count,
            pSetLayouts=layouts,
            pushConstantRangeCount=bool(self.push_variable),
            pPushConstantRanges=pointer(vk.PushConstantRange(_COMPUTE_STAGE, 0, self.push_size)),
        )
        self.layout = self.create_handle(api.vkCreatePipelineLayout, api.vkDestroyPipelineLayout, info)
        self.descriptor_sets = (c_uint64 * set_count)()
        if set_count:
            sizes = [vk.DescriptorPoolSize(type, total) for type, total in totals.items() if total]
            pool = vk.DescriptorPoolCreateInfo(
                maxSets=set_count, poolSizeCount=len(sizes), pPoolSizes=make_c_array(vk.DescriptorPoolSize, sizes)
            )
            request = vk.DescriptorSetAllocateInfo(
                descriptorPool=self.create_handle(api.vkCreateDescriptorPool, api.vkDestroyDescriptorPool, pool),
                descriptorSetCount=set_count,
                pSetLayouts=layouts,
            )
            api.vkAllocateDescriptorSets(self.context.handle, byref(request), self.descriptor_sets)
        self._buffer_infos = [(vk.DescriptorBufferInfo * binding.descriptor_count)() for binding in self.bindings]
        writes = [
            vk.WriteDescriptorSet(
                dstSet=self.descriptor_sets[binding.set_index],
                dstBinding=binding.binding_index,
                descriptorCount=binding.descriptor_count,
                descriptorType=binding.descriptor_type,
                pBufferInfo=ranges,
            )
            for binding, ranges in zip(self.bindings, self._buffer_infos, strict=True)
        ]
        self._descriptor_writes = make_c_array(vk.WriteDescriptorSet, writes)

    def _create_set_layout(self, set: int) -> int:
        api = self.context.api
        entries = [
            vk.DescriptorSetLayoutBinding(
                binding.binding_index, binding.descriptor_type, binding.descriptor_count, _COMPUTE_STAGE
            )
            for binding in self.bindings
            if binding.set_index == set
        ]
        info = vk.DescriptorSetLayoutCreateInfo(
            bindingCount=len(entries), pBindings=make_c_array(vk.DescriptorSetLayoutBinding, entries)
        )
        return self.create_handle(api.vkCreateDescriptorSetLayout, api.vkDestroyDescriptorSetLayout, info)

    def _create_pipeline(
        self, kernel: CompiledModule, bound: BoundArguments, requires_subgroup_size: bool, flags: int
    ) -> None:
        """Unless `requires_subgroup_size`, the driver chooses the subgroup size, as it would for any other host."""
        context, api = self.context, self.context.api
        spirv = restrict_float_controls(kernel.binary, context.physical_device.profile.float_control_widths)
        code = (c_uint32 * (len(spirv) // 4)).from_buffer_copy(spirv)
        source = vk.ShaderModuleCreateInfo(codeSize=len(spirv), pCode=code)
        values = create_string_buffer(bound.pack_specialisation_data())
        entries = {
            variable.binding: vk.SpecializationMapEntry(
                variable.binding, 8 * index, types.get_element_type(variable.type).size
            )
            for index, variable in enumerate(bound.specialisation_constants)
        }
        constants = vk.SpecializationInfo(
            len(entries),
            make_c_array(vk.SpecializationMapEntry, list(entries.values())),
            8 * len(bound.specialisation_constants),
            addressof(values),
        )
        size = vk.PipelineShaderStageRequiredSubgroupSizeCreateInfo(requiredSubgroupSize=self.subgroup_size)
        is_pinned = requires_subgroup_size and "subgroupSizeControl" in context.features
        is_pinned &= context.physical_device.can_require_subgroup_size(self.subgroup_size, prod(bound.workgroup_size))
        is_multiple = requires_subgroup_size and bound.workgroup_size[0] % self.subgroup_size == 0
        # From SPIR-V 1.6, a driver may pick its widest size unless one is pinned.
        has_fixed_size = is_pinned or kernel.binary.version < 0x10600
        is_multiple &= (
            has_fixed_size or bound.workgroup_size[0] % max(context.physical_device.max_subgroup_size, 1) == 0
        )
        is_full = is_multiple and "computeFullSubgroups" in context.features
        stage = vk.PipelineShaderStageCreateInfo(
            pNext=addressof(size) if is_pinned else None,
            flags=is_full * vk.PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT,
            stage=_COMPUTE_STAGE,
            module=self.create_handle(api.vkCreateShaderModule, api.vkDestroyShaderModule, source),
            pName=b"main",
            pSpecializationInfo=pointer(constants) if entries else None,
        )
        info = vk.ComputePipelineCreateInfo(flags=flags, stage=stage, layout=self.layout)
        self.handle = self.create_handle(api.vkCreateComputePipelines, api.vkDestroyPipeline, info, 0, 1)

    def update_descriptors(self, bound: BoundArguments, buffers: Mapping[Allocation, Buffer]) -> None:
        """Write a run's `buffers` into the descriptor sets."""
        name, limits = self.context.physical_device.name, self.context.physical_device.limits
        for binding, ranges in zip(self.bindings, self._buffer_infos, strict=True):
            is_uniform = binding.descriptor_type == _UNIFORM_BUFFER
            max_range = limits.maxUniformBufferRange if is_uniform else limits.maxStorageBufferRange
            for index, argument in enumerate(binding.get_slices(bound)):
                if argument.size > max_range:
                    message = f"`{argument.name}` has {argument.size} bytes, and {name} binds at most {max_range}"
                    raise make_run_error(
                        "device-lacks", message, argument.span, "a pointer parameter has no such limit"
                    )
                if argument.offset % limits.minStorageBufferOffsetAlignment:
                    message = (
                        f"`{argument.name}` overlaps another argument, {argument.offset} bytes from its start; "
                        f"{name} needs a multiple of {limits.minStorageBufferOffsetAlignment}"
                    )
                    raise make_run_error("device-lacks", message, argument.span)
                size = max(round_up(argument.size, binding.range_alignment), 1)
                ranges[index] = vk.DescriptorBufferInfo(buffers[argument.allocation].handle, argument.offset, size)
        if self.bindings:
            self.context.api.vkUpdateDescriptorSets(
                self.context.handle, len(self._descriptor_writes), self._descriptor_writes, 0, None
            )

    def record_bind_commands(self, commands: c_void_p, push: bytes) -> None:
        api, compute = self.context.api, vk.PIPELINE_BIND_POINT_COMPUTE
        api.vkCmdBindPipeline(commands, compute, self.handle)
        if self.descriptor_sets:
            api.vkCmdBindDescriptorSets(
                commands, compute, self.layout, 0, len(self.descriptor_sets), self.descriptor_sets, 0, None
            )
        if self.push_variable:
            api.vkCmdPushConstants(
                commands, self.layout, _COMPUTE_STAGE, 0, self.push_size, push.ljust(self.push_size, b"\0")
            )
