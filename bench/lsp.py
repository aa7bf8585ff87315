"""Times `coopc lsp` as a client sees it, on a kernel of 200 lines: python bench/lsp.py [LINES]"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from lsp_client import LspClient
from processes import KERNELS, get_coopc_command

ROUND_COUNT = 20
LINE_COUNT = int(sys.argv[1]) if sys.argv[1:] else 200
HELPER = """
float activation{0}(float x, uint row)
{{
    let limit = float(row % {0}u) * 0.25f;
    return x < limit ? exp(x) - 1.0f : min(x, 6.0f);
}}
"""


def create_kernel_source():
    text = (KERNELS / "gemm_shared.slang").read_text()
    while (lines := text.count("\n")) < LINE_COUNT:
        text += HELPER.format(lines)
    return text


def print_latency(name, action):
    times = []
    for index in range(ROUND_COUNT):
        start = time.perf_counter()
        assert action(index)
        times.append(1000 * (time.perf_counter() - start))
    print(f"{name:<44}{median(times):10.1f}{max(times):10.1f}")


def measure_requests(client, path):
    text, statement = create_kernel_source(), "stage(tid, origin, k0);"
    start = {"line": text[: text.index(statement)].count("\n"), "character": 8}
    assert client.open_document(path, text) == []
    print_latency("edit to diagnostics, no error", lambda n: client.change_document(path, f"{text}// {n}") == [])
    print_latency(
        "edit to diagnostics, a misspelt name",
        lambda n: client.change_document(path, text.replace(statement, f"stage{n}();")),
    )
    print_latency(
        "edit to diagnostics, half a statement",
        lambda _: client.change_document(path, text.replace(statement, "acc[0][0].")),
    )
    print_latency(
        "completion of members",
        lambda _: client.send_document_request("completion", path, position=start | {"character": 18})["items"],
    )
    print_latency(
        "completion of names", lambda _: client.send_document_request("completion", path, position=start)["items"]
    )
    client.change_document(path, text)
    print_latency("hover", lambda _: client.send_document_request("hover", path, position=start))


def main():
    get_coopc_command()  # compiles the bytecode
    client = LspClient()
    print(f"{f'{len(create_kernel_source().splitlines())} lines, wall time':<44}{'median ms':>10}{'worst ms':>10}")
    with tempfile.TemporaryDirectory() as directory:
        measure_requests(client, Path(directory, "kernel.slang"))
    client.stop_server()


if __name__ == "__main__":
    main()
