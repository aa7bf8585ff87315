"""The command's importer uses current bytecode, and leaves stale bytecode to Python."""

import os
import shutil
import subprocess
import sys

from tests.support.compilation import ROOT


def test_edited_module_replaces_its_bytecode(tmp_path):
    for name in ("coopdsl", "stdlib"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "grammar.lark", tmp_path)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}

    def get_help():
        command = [sys.executable, "-m", "coopdsl", "--help"]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True).stdout

    assert "exit status" in get_help()
    module = tmp_path / "coopdsl/cli/compile.py"
    module.write_text(module.read_text().replace("exit status", "EXIT STATUS"))
    os.utime(module, (0, 0))
    assert "EXIT STATUS" in get_help()
    assert "EXIT STATUS" in get_help()
