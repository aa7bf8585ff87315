"""`coopc explain` and docs/reference/errors.md: every code has an entry, and its examples do what it says."""

import re
import runpy
import shlex

import pytest

from coopdsl.checks.explanations import read_explanations
from coopdsl.cli import main
from coopdsl.diagnostics.codes import CODES
from tests.support.compilation import ROOT, run_coopc

EXPLANATIONS = read_explanations()


def test_every_code_is_explained():
    assert set(EXPLANATIONS) == set(CODES)
    assert len({code[1:] for code in CODES.values()}) == len(CODES)
    # Only a bug in coopc or in a driver causes these.
    assert [name for name, entry in EXPLANATIONS.items() if not entry.examples] == [
        "internal",
        "invalid-spirv",
        "driver",
    ]


def run_example(example, directory, capfd):
    directory.mkdir()
    for name, text in example.files.items():
        (directory / name).write_text(text, encoding=example.encoding)
    arguments = shlex.split(example.command)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        for setting in arguments[: arguments.index("coopc")]:
            patch.setenv(*setting.split("="))
        status = main.main([*arguments[arguments.index("coopc") + 1 :], "--diagnostics", "short"])
    return status, re.findall(r"(?:error|warning)\[(\w+)\]", capfd.readouterr().err)


@pytest.mark.parametrize("name", [name for name, entry in EXPLANATIONS.items() if entry.examples])
def test_the_failing_example_fails_and_the_fixed_one_passes(name, tmp_path, capfd):
    (label, failing), (_, fixed) = EXPLANATIONS[name].get_labelled_examples()
    status, codes = run_example(failing, tmp_path / "failing", capfd)
    assert (codes[:1], status == 0) == ([CODES[name]], label == "This warns:")
    assert run_example(fixed, tmp_path / "fixed", capfd) == (0, [])


def test_the_page_is_current():
    generator = runpy.run_path(str(ROOT / "tools" / "generate_errors_page.py"))
    assert generator["PAGE"].read_text() == generator["render_page"](), "run tools/generate_errors_page.py"


@pytest.mark.parametrize("spelling", ["E0501", "e0501", "W0501", "501", "divergent"])
def test_explain_accepts_a_code_or_a_name(spelling, capsys):
    assert main.main(["explain", spelling]) == 0
    text = capsys.readouterr().out
    assert text.startswith("E0501 divergent\n")
    assert text.index("if (thread == 0)") < text.index("Fixed:") < text.index("if (group.x == 0)")


def test_explain_lists_rules_and_rejects_an_unknown_one():
    assert len(run_coopc("explain").stdout.splitlines()) == len(CODES)
    unknown = run_coopc("explain", "divergant")
    assert (unknown.returncode, unknown.stdout) == (2, "")
    assert "did you mean `divergent`?" in unknown.stderr
