"""`coopdsl.compile`, `compile_file` and reflection."""

import copy
import gc
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import coopdsl
from coopdsl.runtime import vulkan
from tests.support.compilation import CASES_DIRECTORY, ROOT, compile_checked

KERNELS = sorted((CASES_DIRECTORY / "kernels").glob("*.slang"))
SMALL = "RWStructuredBuffer<int> data;\n[numthreads(1, 1, 1)] void main() { data[0] = VALUE; }\n"


def test_text_and_file_agree(tmp_path):
    (tmp_path / "k.coop").write_text(SMALL)
    kernel = coopdsl.compile_file(tmp_path / "k.coop", "main", {"VALUE": 3})
    assert isinstance(kernel, coopdsl.Kernel)
    assert kernel.spirv == compile_checked(SMALL.replace("VALUE", "3")).spirv
    assert (kernel.diagnostics, kernel.dependencies) == ([], [str(tmp_path / "k.coop")])


def test_includes_and_modules_come_from_memory():
    includes = {"lib/a.slang": '#include "b.slang"', "lib/b.slang": "#define VALUE five()"}
    includes["numbers.slang"] = "int five() { return 5; }"
    kernel = compile_checked('import numbers;\n#include "lib/a.slang"\n' + SMALL, includes=includes)
    assert (kernel.spirv, kernel.dependencies) == (compile_checked(SMALL, defines={"VALUE": 5}).spirv, [])


@pytest.mark.parametrize("value", [-3, 1e-30, -np.inf, np.nan, np.True_, False, np.float16(0.5)], ids=repr)
def test_a_define_keeps_a_python_value(value):
    data = np.full(1, 9, np.float32)
    compile_checked(SMALL.replace("<int>", "<float>"), defines={"VALUE": value}).run({"data": data})
    np.testing.assert_equal(data[0], np.float32(value))


def test_an_error_is_data_and_prints_in_the_short_form():
    with pytest.raises(coopdsl.CompileError) as caught:
        coopdsl.compile(SMALL, filename="k.slang")
    [diagnostic] = caught.value.diagnostics
    assert (diagnostic.file, diagnostic.line, diagnostic.column, diagnostic.code) == ("k.slang", 2, 47, "E0201")
    assert str(caught.value) == f"k.slang:2:47: error[E0201]: {diagnostic.message}"
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_invalid_calls_raise_errors(tmp_path):
    with pytest.raises(TypeError, match="compile_file"):
        coopdsl.compile(tmp_path)
    with pytest.raises(ValueError, match="compile_file") as caught:
        coopdsl.compile("kernels/gemm.slang")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    with pytest.raises(TypeError, match="`defines` is a dict"):
        coopdsl.compile(SMALL, defines=["VALUE=1"])
    with pytest.raises(TypeError, match="no option `optimise`; did you mean `optimize`"):
        coopdsl.compile(SMALL, optimise=1)
    with pytest.raises(TypeError, match=r"`a\.slang` is bytes"):
        coopdsl.compile(SMALL, includes={"a.slang": b""})
    with pytest.raises(ValueError, match="vulkan9"):
        coopdsl.compile(SMALL, target_env="vulkan9")
    with pytest.raises(coopdsl.CompileError, match="cannot read"):
        coopdsl.compile_file(tmp_path / "absent.slang")


def test_none_stands_for_a_default():
    source = "[numthreads(1, 1, 1)] void main() {}"
    kernel = coopdsl.compile(source, target_env=None, spirv_ext=None, optimize=None, filename=None)
    assert kernel.spirv == coopdsl.compile(source).spirv


def test_a_kernel_can_be_copied_but_not_pickled():
    kernel = coopdsl.compile("[numthreads(1, 1, 1)] void main() {}")
    assert copy.copy(kernel) is copy.deepcopy(kernel) is kernel
    with pytest.raises(TypeError, match="send its `spirv`"):
        pickle.dumps(kernel)


def test_concurrent_first_compiles_are_deterministic():
    script = """
import sys, zlib, coopdsl
from concurrent.futures import ThreadPoolExecutor
sys.setswitchinterval(1e-5)
with ThreadPoolExecutor(10) as pool:
    print(*pool.map(lambda path: zlib.crc32(coopdsl.compile_file(path).spirv), sys.argv[1:]))
"""
    from zlib import crc32

    result = subprocess.run([sys.executable, "-c", script, *KERNELS * 4], capture_output=True, text=True)
    assert result.stdout.split() == [str(crc32(compile_checked(path).spirv)) for path in KERNELS] * 4, result.stderr


def test_no_global_state_is_left():
    def get_global_state():
        return sys.getrecursionlimit(), gc.isenabled(), gc.get_threshold(), os.getcwd(), dict(os.environ), sys.path[:]

    def try_compile(value):
        try:
            return bool(coopdsl.compile(SMALL, defines={"VALUE": value}))
        except coopdsl.CompileError:
            return False

    before = get_global_state()
    with ThreadPoolExecutor(4) as pool:
        assert (
            list(pool.map(try_compile, ["1", "oops", "-" + "(- " * 100 + "1" + ")" * 100] * 4))
            == [True, False, True] * 4
        )
    assert get_global_state() == before


def test_a_type_checker_knows_the_options(tmp_path):
    (tmp_path / "user.py").write_text(
        "import coopdsl\n"
        'words: bytes = coopdsl.compile("", defines={"N": 1}, debug=True, filename="k").spirv\n'
        'coopdsl.compile("", optimize="high")\n'
        'coopdsl.compile_file("k.slang", optimise=1)\n'
    )
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "user.py"]
    lines = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.splitlines()
    assert [line.split(":")[1] for line in lines if ": error:" in line] == ["3", "4"], lines


def test_a_notebook_shows_errors_and_kernels():
    with pytest.raises(coopdsl.CompileError) as caught:
        coopdsl.compile(SMALL.replace("}", "} // <script>[bold]"))
    assert "\x1b[1;31merror[E0201]" in caught.value._render_traceback_()[0]
    assert "&lt;script&gt;[bold]" in caught.value._repr_mimebundle_()["text/html"]
    bundle = compile_checked(CASES_DIRECTORY / "kernels" / "gemm_simple.slang")._repr_mimebundle_()
    assert "float, writable, set 0, binding 2" in bundle["text/plain"]
    assert bundle["text/html"].startswith("<pre")


REFLECTED = """
struct Inner { float3 direction; float weights[2]; };
struct Push { uint count; float2 scale; float2x2 turn; };
[[vk::push_constant]] ConstantBuffer<Push> pc;
[[vk::binding(3, 1)]] ConstantBuffer<Inner> settings;
StructuredBuffer<Inner> unused;
RWStructuredBuffer<half> data;
[vk::constant_id(7)] const int kBias = 2;
groupshared float cache[24];
typealias Tile = CoopMat<half, MemoryScope.Subgroup, 16, 8, CoopMatMatrixUse.MatrixAccumulator>;
[WaveSize(32)] [numthreads(32, 2, 1)] void scale(uint i : SV_GroupIndex)
{
    if (i < 24) cache[i] = settings.weights[1] * pc.scale.y + kBias;
    GroupMemoryBarrierWithGroupSync();
    Tile(half(cache[pc.count])).Store<CoopMatMatrixLayout.RowMajor>(data, WaveGetWaveIndex() * 128, 8);
}
"""


def test_reflection_describes_the_interface():
    reflection = compile_checked(REFLECTED).reflection
    assert (reflection["version"], reflection["entry_point"], reflection["source_entry_point"]) == (1, "main", "scale")
    assert (list(reflection["workgroup_size"]), reflection["subgroup_size"], reflection["shared_bytes"]) == (
        [32, 2, 1],
        32,
        96,
    )
    keys = ("name", "set", "binding", "kind", "writable", "used", "stride")
    assert [tuple(binding[key] for key in keys) for binding in reflection["bindings"]] == [
        ("settings", 1, 3, "uniform_buffer", False, True, None),
        ("unused", 0, 0, "storage_buffer", False, False, 32),
        ("data", 0, 1, "storage_buffer", True, True, 2),
    ]
    weights = [binding["fields"][1] for binding in reflection["bindings"][:2]]
    assert [(field["offset"], field["array_stride"]) for field in weights] == [(16, 16), (12, 4)]
    [push] = reflection["push_constants"]
    assert ([field["offset"] for field in push["fields"]], push["size"]) == ([0, 8, 16], 32)
    assert reflection["specialization_constants"] == [{"name": "kBias", "id": 7, "type": "int", "default": 2}]
    assert [(m["component"], m["rows"], m["columns"]) for m in reflection["matrices"]] == [("half", 16, 8)]
    assert {"cooperativeMatrix", "shaderFloat16", "vulkanMemoryModel"} <= set(reflection["features"])
    assert "SPV_KHR_cooperative_matrix" in reflection["extensions"]


def test_every_key_of_reflection_is_documented():
    def collect_keys(data):
        inner = data.values() if isinstance(data, dict) else data if isinstance(data, list) else ()
        return {*(data if isinstance(data, dict) else ()), *(key for item in inner for key in collect_keys(item))}

    opencl = compile_checked(SMALL, defines={"VALUE": 1}, target_env="opencl").reflection
    assert [argument["name"] for argument in opencl["arguments"]] == ["data"]
    manual = next((ROOT / "docs").rglob("reflection.md")).read_text()
    assert [
        key for key in collect_keys([compile_checked(REFLECTED).reflection, opencl]) if f"`{key}`" not in manual
    ] == []


def test_the_members_that_release_0_1_0_documents_exist():
    kernel = compile_checked(SMALL, defines={"VALUE": 1}, device="auto")
    with pytest.raises(coopdsl.CompileError) as caught:
        coopdsl.compile(SMALL)
    with vulkan.open_device() as device:
        array = device.array(np.zeros(1, np.int32))
        result = kernel.run({"data": array}, 1, "vulkan", device=device, repeat=2, fit=False)
    for value, names in [
        (kernel, "spirv reflection diagnostics asm ir dependencies lowering run"),
        (result, "device subgroup_size times seconds stats kernel"),
        (array, "numpy write free"),
        (caught.value.diagnostics[0], "file line column severity code rule fix message label notes help"),
    ]:
        assert [name for name in names.split() if not hasattr(value, name)] == []
