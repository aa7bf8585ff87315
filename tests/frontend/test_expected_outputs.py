"""Each program in cases/wrong_results and cases/refusals writes the values on its first line, or is rejected."""

import numpy as np
import pytest

from tests.support.compilation import CASES_DIRECTORY, compile_checked, expect_compile_errors

PATHS = sorted([*CASES_DIRECTORY.glob("wrong_results/*.slang"), *CASES_DIRECTORY.glob("refusals/*.slang")])


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_program_matches_its_first_line(path):
    source = path.read_text()
    expected = source.splitlines()[0].removeprefix("// EXPECT:").split()
    if expected == ["error"]:
        assert "internal" not in expect_compile_errors(path)[0].rule
        return
    output = np.zeros(len(expected), np.float32 if "<float> output" in source else np.int32)
    compile_checked(path).run({"output": output}, on="reference")
    assert output.tolist() == [float(value) for value in expected]
