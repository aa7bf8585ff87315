"""`coopc bench` and `coopc tune`, on lavapipe."""

import json
import os
import shutil

import pytest

from coopdsl.cli.main import main
from coopdsl.diagnostics.source import Source
from coopdsl.runtime.worker import WorkerProcess
from coopdsl.target.options import Options
from coopdsl.tuning.search import CandidateEvaluator, TuningSearch
from coopdsl.tuning.timing import Measurement
from coopdsl.tuning.tuning_file import read_tuning
from tests.support.compilation import ROOT, compile_checked
from tests.support.vulkan_mocks import mock_executable_properties

MATMUL = ["matmul.slang", "-DROWS=32", "N=32", "K=32"]
MATMUL += ["A=random:ROWS,K", "B=random:K,N", "C=zeros:ROWS,N", "--groups", "N/TN,ROWS/TM", "-DSUBGROUP=8"]
SCALE = """
RWStructuredBuffer<float> values;
[numthreads(WIDTH, 1, 1)]
void main(uint3 id : SV_DispatchThreadID)
{
    static_assert(WIDTH != 4, "four is [not] allowed");
    values[id.x] *= WIDTH == 16 ? 2.5 : 2.0;
}
"""
SCALING = ["scale.slang", "values=random:64", "--groups", "64/WIDTH"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    shutil.copy(ROOT / "examples" / "matmul.slang", tmp_path)
    (tmp_path / "scale.slang").write_text(SCALE)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run_command(capsys):
    def call_main(*arguments):
        return main(list(arguments)), *capsys.readouterr()

    return call_main


def test_bench_reports_each_time(run_command):
    status, out, err = run_command(
        "bench", *MATMUL, "-DTM=8", "-DTN=16", "--repeat", "3", "--flops", "2*ROWS*N*K", "--json"
    )
    result = json.loads(out)
    assert (status, err, result["groups"], result["flops"]) == (0, "", [2, 4, 1], 65536)
    assert "statistics" not in result  # lavapipe has none
    assert len(result["times"]) == 3 and result["seconds"] == sorted(result["times"])[1]


@pytest.mark.parametrize("on", ["vulkan", "opencl"])
def test_bench_prints_a_summary(run_command, on):
    status, out, _ = run_command("bench", *SCALING, "-DWIDTH=8", "--flops", "64", "--on", on)
    assert status == 0 and "8 x 1 x 1 groups" in out and "median of 15: " in out and "FLOP/s" in out


@pytest.fixture
def raw_statistics(monkeypatch):
    """Mocks the driver's statistics. Candidates run in this process, where the mock is."""
    raw = {"VGPRs": 256, "Spilled VGPRs": 8, "Scratch size": 1024, "Branches": 70}
    mock_executable_properties(monkeypatch, [raw])
    monkeypatch.setattr(WorkerProcess, "call_function", lambda _, function, *arguments, **__: function(*arguments))
    monkeypatch.setattr("coopdsl.tuning.evaluator._worker_config", [])
    return raw


def test_bench_shows_the_drivers_statistics(run_command, raw_statistics):
    command = "bench", *SCALING, "-DWIDTH=8"
    assert run_command(*command)[1].splitlines()[-1] == "registers 256, spills 8, scratch bytes 1024"
    expected = {"registers": 256, "spills": 8, "scratch_bytes": 1024, "raw": raw_statistics}
    assert json.loads(run_command(*command, "--json")[1])["statistics"] == expected


def test_tune_shows_the_drivers_statistics_as_columns(run_command, raw_statistics):
    _, headings, row, _ = run_command("tune", *SCALING, "--try", "WIDTH=4,8", "--search", "macros")[1].splitlines()
    assert headings.split()[3:] == ["registers", "spills", "scratch", "bytes", "options"]
    assert row.split()[-4:] == ["256", "8", "1024", "-DWIDTH=8"]


def test_tune_serialises_the_statistics_of_timed_candidates(run_command, raw_statistics):
    out = run_command("tune", *SCALING, "--try", "WIDTH=4,8", "--search", "macros", "--json")[1]
    timed, discarded = json.loads(out)["candidates"]
    assert timed["statistics"]["raw"] == raw_statistics and "statistics" not in discarded


def test_tune_ranks_and_saves_a_winner_that_build_uses(run_command, working_directory, monkeypatch):
    search = ["--try", "TM=8,16", "-DTN=8", "-DTK=8", "--repeat", "3"]
    status, out, err = run_command("tune", *MATMUL, *search, "--json", "-o", "matmul.tuning.json")
    candidates = json.loads(out)["candidates"]
    assert status == 0 and "[2/" in err
    assert {candidate["defines"]["TM"] for candidate in candidates} == {"8", "16"}
    assert any(candidate["choices"] for candidate in candidates)
    assert [candidate["seconds"] for candidate in candidates] == sorted(
        candidate["seconds"] for candidate in candidates
    )

    saved = read_tuning("matmul.tuning.json")
    assert saved.defines == candidates[0]["defines"]
    assert (saved.device, saved.choices) == ("auto", candidates[0]["choices"])
    assert json.loads((working_directory / "matmul.tuning.json").read_text())["version"] == 2
    project = '[[kernel]]\nsource = "matmul.slang"\ntuning = "matmul.tuning.json"\n'
    (working_directory / "coopc.toml").write_text(project + "defines = { SUBGROUP = 8, TN = 8, TK = 8 }")
    with monkeypatch.context() as patch:
        patch.setenv("COOPC_VULKAN_DEVICE", "absent")
        assert run_command("build")[0] == 0
    defines = {"SUBGROUP": 8, "TN": 8, "TK": 8, **saved.defines}
    winner = compile_checked(
        working_directory / "matmul.slang", defines=defines, choices=saved.choices, device=saved.device
    )
    assert [path.read_bytes() for path in working_directory.rglob("*.spv")] == [winner.spirv]


@pytest.mark.parametrize(("options", "device"), [([], None), (["--device", "generic"], "generic")])
def test_a_winner_is_tied_to_a_device_only_if_necessary(run_command, options, device):
    search = ["--try", "WIDTH=8", "--search", "macros", "--subgroup-size", "8", "-o", "best.json"]
    assert run_command("tune", *SCALING, *search, *options)[0] == 0
    saved = read_tuning("best.json")
    assert (saved.device, saved.profile, saved.subgroup_size) == (device, None, 8)


@pytest.mark.parametrize("reference", ["executor", "device"])
def test_tune_discards_what_is_wrong_or_does_not_compile(run_command, reference):
    status, out, _ = run_command(
        "tune", *SCALING, "--try", "WIDTH=4,8,16,32", "--search", "macros", "--reference", reference
    )
    heading, _, *ranked, broken, wrong = out.splitlines()
    assert status == 0 and heading.endswith(f"checked against -DWIDTH=8 on the {reference}")
    assert sorted(line.split()[-1] for line in ranked) == ["-DWIDTH=32", "-DWIDTH=8"]
    assert broken.startswith("discarded -DWIDTH=4: does not compile") and "four is [not] allowed" in broken
    assert wrong.startswith("discarded -DWIDTH=16: wrong result: values: 64 of 64 elements differ")


def test_a_macro_that_changes_nothing_is_reported(run_command):
    status, _, err = run_command("tune", *SCALING, "--try", "WIDTH=8,32", "--try", "TYPO=1,2", "--search", "macros")
    assert status == 0 and "`TYPO` make no difference" in err and "`WIDTH`" not in err


def test_a_given_macro_is_the_reference_and_no_winner_saves_nothing(run_command, working_directory):
    (working_directory / "old.json").write_text("earlier")
    status, out, err = run_command("tune", *SCALING, "-DWIDTH=16", "--try", "WIDTH=8", "-o", "old.json")
    assert status == 1 and "wrong result" in out and "every candidate was discarded" in err
    assert (working_directory / "old.json").read_text() == "earlier"


def test_the_search_continues_after_a_candidate_kills_its_process(run_command, monkeypatch):
    call, aborts = WorkerProcess.call_function, [os.abort]

    def abort_once(self, function, *arguments, timeout=None):
        return call(self, aborts.pop()) if timeout and aborts else call(self, function, *arguments, timeout=timeout)

    monkeypatch.setattr(WorkerProcess, "call_function", abort_once)
    status, out, _ = run_command("tune", *SCALING, "--try", "WIDTH=8,32", "--search", "macros")
    assert status == 0 and "discarded -DWIDTH=8: the driver crashed" in out and "1.00x  -DWIDTH=32" in out


def test_a_candidate_that_times_out_is_discarded(run_command):
    status, out, _ = run_command("tune", *SCALING, "--try", "WIDTH=8", "--timeout", "0.001")
    assert status == 1 and "did not finish in 0.001 s" in out


@pytest.mark.parametrize(("exhaustive", "count"), [(False, 2 + 3), (True, 2 * 3 * 2)])
def test_choices_are_searched_from_the_best_so_far(monkeypatch, exhaustive, count):
    def evaluate_candidate(_, request, groups):
        defines, choices = request.compile_options["defines"], request.compile_options["choices"]
        return Measurement(
            [10 - (defines["WIDTH"] == "32") - 2 * (choices.get("unroll") == 2) - 4 * ("fuse" in choices)]
        )

    monkeypatch.setattr(CandidateEvaluator, "evaluate_candidate", evaluate_candidate)
    grids = iter(range(100))  # distinct group counts keep candidates from being deduplicated
    macros, choices = {"WIDTH": ["8", "32"]}, {"unroll": (2, 4), "fuse": (0,)}
    search = TuningSearch(Source("scale.slang", SCALE), Options(), macros, choices, lambda _: (next(grids), 1, 1))
    assert len(list(search.run_trials(None, exhaustive))) == search.count_candidates(exhaustive) == count
    assert search.rank_trials()[0] == (({"WIDTH": "32"}, {"unroll": 2, "fuse": 0}), 3, "", None)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["tune", *SCALING, "--try", "WIDTH"], 2, "--try takes a macro and its values"),
        (["tune", *SCALING, "--try", "WIDTH=8,"], 2, "--try takes a macro and its values"),
        (["tune", *SCALING, "--try", "WIDTH=4"], 1, "four is [not] allowed"),
        (["tune", *SCALING, "--try", "WIDTH=8", "-o", "scale.slang"], 2, "would overwrite this input"),
        (["tune", *SCALING, "--try", "WIDTH=8", "-o", "nowhere/best.json"], 2, "there is no directory"),
        (["tune", *SCALING, "--try", "WIDTH=8", "--timeout", "0"], 2, "--timeout"),
        (["tune", "scale.slang", "values=zeros:8", "-DWIDTH=8"], 2, "changes none of these arrays"),
        (["tune", "scale.slang", "values=random:7", "-DWIDTH=8"], 1, "scale.slang:7"),
        (["tune", "absent.slang"], 2, "absent.slang"),
        (["bench", "scale.slang", "-DWIDTH=8"], 2, "needs a value for `values`"),
        (["bench", *SCALING, "-DWIDTH=8", "--repeat", "0"], 2, "--repeat"),
        (["bench", *SCALING, "-DWIDTH=8", "--flops", "1,2"], 2, "--flops"),
    ],
)
def test_invalid_calls_report_errors(run_command, working_directory, arguments, status, message):
    actual_status, out, err = run_command(*arguments, "--diagnostics", "short")
    assert (actual_status, out) == (status, "") and message in err
    assert (working_directory / "scale.slang").read_text() == SCALE
