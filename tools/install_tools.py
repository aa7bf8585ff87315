"""Installs the programs that the tests need from conda-forge, under `.tools/`, and prints their environment.

Usage: eval "$(python tools/install_tools.py)"
"""

import asyncio
import shlex
from pathlib import Path

from rattler import VirtualPackage, install, solve

TOOLS_DIRECTORY = Path(__file__).resolve().parent.parent / ".tools"
# The drivers and layers are built against an older SPIRV-Tools than the one that must validate.
ENVIRONMENTS = {
    "validator": ["spirv-tools >=2026.4"],
    "vulkan": ["mesa-lavapipe >=26.2", "libvulkan-loader", "vulkan-validation-layers", "ninja"],
    "opencl": ["pocl-cpu >=7.1"],
    "cmake": ["cmake >=3.21"],
}


async def install_environment(prefix, packages):
    stamp = prefix / "installed.txt"
    if stamp.exists() and stamp.read_text() == repr(packages):
        return
    records = await solve(["conda-forge"], packages, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)
    stamp.write_text(repr(packages))


def main():
    for name, packages in ENVIRONMENTS.items():
        asyncio.run(install_environment(TOOLS_DIRECTORY / name, packages))
    validator, vulkan, opencl, cmake = (TOOLS_DIRECTORY / name for name in ("validator", "vulkan", "opencl", "cmake"))
    variables = {
        "VK_DRIVER_FILES": next(vulkan.glob("share/vulkan/icd.d/lvp_icd*.json")),
        "VK_LAYER_PATH": vulkan / "share/vulkan/explicit_layer.d",
        "COOPC_VULKAN_LOADER": vulkan / "lib/libvulkan.so.1",
        "OCL_ICD_VENDORS": opencl / "etc/OpenCL/vendors",
        "LP_NATIVE_VECTOR_WIDTH": 256,  # subgroups of 8 on every processor
    }
    for name, value in variables.items():
        print(f"export {name}={shlex.quote(str(value))}")
    appended_paths = shlex.quote(f"{vulkan / 'bin'}:{opencl / 'bin'}:{cmake / 'bin'}")
    print(f'export PATH={shlex.quote(str(validator / "bin"))}:"$PATH":{appended_paths}')


if __name__ == "__main__":
    main()
