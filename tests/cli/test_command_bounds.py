"""`coopc run` checks bounds on a device. `bench` and `tune` check once, and time the module without checks."""

import json

import pytest

from coopdsl.api.kernel import Kernel
from coopdsl.cli.main import main

SOURCE = """\
RWStructuredBuffer<float> y;
[numthreads(8, 1, 1)] void main(uint i : SV_DispatchThreadID, uniform uint n)
{
    y[i] = 1;
    if (n > 0) y[i * STEP] = 1;
}
"""


@pytest.fixture
def run_command(tmp_path, capsys):
    (path := tmp_path / "k.slang").write_text(SOURCE)

    def run_subcommand(command, flags):
        status = main([command, str(path), "n=1", "--on", "vulkan", "--diagnostics", "short", *flags.split()])
        return status, *capsys.readouterr()

    return run_subcommand


@pytest.mark.parametrize("command", ["run", "bench"])
def test_a_short_array_is_an_error(run_command, command):
    status, output, errors = run_command(command, "y=zeros:8 -DSTEP=9")
    assert status and not output and "k.slang:5:" in errors and "`y`" in errors


@pytest.mark.parametrize(
    ("command", "option", "is_checked"), [("run", "", True), ("run", "--no-check-bounds", False), ("bench", "", False)]
)
def test_which_runs_are_checked(run_command, monkeypatch, command, option, is_checked):
    run, calls = Kernel.run, []

    def record_call(self, *arguments, **options):
        calls.append(options["check_bounds"])
        return run(self, *arguments, **options)

    monkeypatch.setattr(Kernel, "run", record_call)
    assert run_command(command, f"y=zeros:8 -DSTEP=1 {option}")[0] == 0
    assert calls[-1] is is_checked


def test_tune_discards_a_candidate_that_is_out_of_bounds(run_command):
    status, output, _ = run_command("tune", "y=zeros:8 --try STEP=1,9 --search macros --repeat 1 --json")
    fastest, discarded = json.loads(output)["candidates"]
    assert (status, fastest["defines"]) == (0, {"STEP": "1"}) and "`y`" in discarded["problem"]
