"""Queries a device's multiply-adds through the draft of cl_khr_cooperative_matrix, which pyopencl does not wrap."""

from ctypes import CFUNCTYPE, byref, c_char_p, c_int32, c_size_t, c_uint32, c_void_p, sizeof
from itertools import batched
from typing import Any

from coopdsl.ir.types import F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64

EXTENSION = "cl_khr_cooperative_matrix"
QueryFunction = CFUNCTYPE(c_int32, c_void_p, c_uint32, c_size_t, c_void_p, c_size_t, c_void_p, c_void_p)

_DEFAULT_SUB_GROUP_VARIANTS = 0x1078
_POINTER_ALIGNMENT = 0x107A
_STRIDE_MULTIPLE = 0x107B
_COMPONENT_TYPES = (F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64)  # indexed by the extension's enumeration
_VARIANT_FIELD_COUNT = 8
_ALIGNMENT_BYTES = 16  # what coopc guarantees of a matrix's address and stride


def query_fragments(library: Any, platform: int, device: int) -> list[dict[str, Any]]:
    """Return a profile's fragments at the default subgroup size; none if a query fails or needs wider alignment."""
    for parameter in (_POINTER_ALIGNMENT, _STRIDE_MULTIPLE):
        alignment = c_uint32()
        status = library.clGetDeviceInfo(c_void_p(device), parameter, c_size_t(4), byref(alignment), None)
        if status or alignment.value > _ALIGNMENT_BYTES:
            return []
    get_address = library.clGetExtensionFunctionAddressForPlatform
    get_address.restype, get_address.argtypes = c_void_p, [c_void_p, c_char_p]
    address = get_address(platform, b"clGetDeviceCooperativeMatrixInfoKHR")
    if not address:
        return []
    query, byte_count = QueryFunction(address), c_size_t()
    if query(device, _DEFAULT_SUB_GROUP_VARIANTS, 0, None, 0, None, byref(byte_count)):
        return []
    fields = (c_uint32 * (byte_count.value // sizeof(c_uint32)))()
    if query(device, _DEFAULT_SUB_GROUP_VARIANTS, 0, None, sizeof(fields), fields, None):
        return []
    fragments = []
    for m, n, k, *components, is_saturating in batched(fields, _VARIANT_FIELD_COUNT, strict=True):
        if max(components) < len(_COMPONENT_TYPES):
            a, b, c, result = (_COMPONENT_TYPES[component].name for component in components)
            fragments.append(
                {"shape": [m, n, k], "a": a, "b": b, "c": c, "result": result, "saturating": bool(is_saturating)}
            )
    return fragments
