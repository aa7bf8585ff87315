"""Loads the Vulkan library, and creates the process's instance."""

import os
import sys
import weakref
from collections.abc import Callable, Sequence
from ctypes import CDLL, CFUNCTYPE, Array, byref, c_char_p, c_int32, c_uint32, c_void_p, pointer
from typing import Any

from coopdsl.diagnostics import RunError
from coopdsl.runtime.device_selection import make_run_error
from coopdsl.runtime.vulkan import bindings as vk

MAX_MINOR_VERSION = 4
_SYSTEM_LOADER = {"win32": "vulkan-1.dll", "darwin": "libvulkan.1.dylib"}.get(sys.platform, "libvulkan.so.1")
_PORTABILITY_EXTENSION = "VK_KHR_portability_enumeration"
_NO_DRIVER_HELP = "install your GPU's driver, or Mesa's lavapipe for the CPU; the reference executor needs neither"


class DriverError(RunError):
    """A command returned an error."""


class Instance:
    """Vulkan's commands are its attributes. One that fails raises DriverError."""

    def __init__(self) -> None:
        loader_path = os.environ.get("COOPC_VULKAN_LOADER")
        try:
            self._get_proc_address = CDLL(loader_path or _SYSTEM_LOADER)["vkGetInstanceProcAddr"]
        except (OSError, AttributeError) as error:
            help_text = "COOPC_VULKAN_LOADER must be the path of Vulkan's loader" if loader_path else _NO_DRIVER_HELP
            raise make_run_error("no-device", f"cannot load Vulkan: {error}", help=help_text) from None
        self._get_proc_address.restype, self._get_proc_address.argtypes = c_void_p, [c_void_p, c_char_p]
        self.handle = c_void_p()
        self.process_id = os.getpid()
        available = query_extension_names(self.vkEnumerateInstanceExtensionProperties, None)
        extensions = [_PORTABILITY_EXTENSION] if _PORTABILITY_EXTENSION in available else []
        application = vk.ApplicationInfo(pApplicationName=b"coopc", apiVersion=1 << 22 | MAX_MINOR_VERSION << 12)
        info = vk.InstanceCreateInfo(
            flags=vk.INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR if extensions else 0,
            pApplicationInfo=pointer(application),
            enabledExtensionCount=len(extensions),
            ppEnabledExtensionNames=make_c_string_array(extensions),
        )
        try:
            self.vkCreateInstance(byref(info), None, byref(self.handle))
            self.finaliser = weakref.finalize(
                self, _destroy_instance, self.process_id, self.vkDestroyInstance, self.handle
            )
            self.device_handles: list[int] = enumerate_items(self.vkEnumeratePhysicalDevices, c_void_p, self.handle)
        except DriverError as error:
            raise make_no_driver_error(error.diagnostics[0].message) from None

    @property
    def is_inherited(self) -> bool:
        """Whether it was created before a fork. The driver's threads are then gone, so any command may hang."""
        return self.process_id != os.getpid()

    def __getattr__(self, name: str) -> Any:
        if name not in vk.COMMANDS:
            raise AttributeError(name)
        address = self._get_proc_address(self.handle, name.encode())
        if not address:
            raise make_run_error("driver", f"this Vulkan implementation has no {name}", help="update the driver")
        command: Any = CFUNCTYPE(*vk.COMMANDS[name])(address)
        if vk.COMMANDS[name][0] is c_int32:
            command.errcheck = lambda result, *_: _check_result(name, result)
        setattr(self, name, command)
        return command


def _destroy_instance(process_id: int, command: Callable[..., None], instance: c_void_p) -> None:
    if process_id == os.getpid():
        command(instance, None)


def skip_exit_handlers() -> None:
    """Skip C exit handlers in a forked child, where Mesa's would join the parent's threads and crash."""
    libc = CDLL(None)
    if hasattr(libc, "on_exit"):
        libc.on_exit(libc._exit, None)


def make_no_driver_error(detail: str) -> RunError:
    return make_run_error("no-device", f"Vulkan has no device to run on: {detail}", help=_NO_DRIVER_HELP)


def _check_result(name: str, result: Any) -> Any:
    if result >= 0:
        return result
    is_lost = result == vk.ERROR_DEVICE_LOST
    help_text = (
        "the kernel may have faulted or run too long; the reference executor can locate a fault" if is_lost else ""
    )
    raise DriverError(
        make_run_error("driver", f"{name} failed with {vk.ERRORS.get(result, result)}", help=help_text).diagnostics
    )


def enumerate_items(command: Callable[..., int], type: Any, *leading_arguments: object) -> list[Any]:
    """Call `command` twice, for the count and then for the items."""
    count = c_uint32()
    command(*leading_arguments, byref(count), None)
    items = (type * count.value)(*(type() for _ in range(count.value)))
    if count.value:
        command(*leading_arguments, byref(count), items)
    return list(items[: count.value])


def query_extension_names(command: Callable[..., int], *leading_arguments: object) -> set[str]:
    return {
        entry.extensionName.decode() for entry in enumerate_items(command, vk.ExtensionProperties, *leading_arguments)
    }


def make_c_array(type: Any, items: Sequence[Any]) -> Array[Any]:
    array: Array[Any] = (type * len(items))(*items)
    return array


def make_c_string_array(names: Sequence[str]) -> Array[c_char_p]:
    return make_c_array(c_char_p, [name.encode() for name in names])
