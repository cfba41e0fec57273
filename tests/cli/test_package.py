import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[2]


def test_wheel_contains_type_marker_scripts_and_entry_point(tmp_path):
    (path,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    scripts = {str(lua.relative_to(ROOT)) for lua in (ROOT / "lockframework").rglob("*.lua")}
    with ZipFile(path) as wheel:
        names = set(wheel.namelist())
        (entry_points,) = (wheel.read(name) for name in names if name.endswith("entry_points.txt"))
    assert "lockframework/protocol/lua/parts/handoff.lua" in scripts
    assert names >= scripts | {"lockframework/py.typed", "lockframework/cli/watchdog_program.py"}
    assert b"lockframework = lockframework.cli:main" in entry_points


def test_library_import_does_not_load_cli_modules():
    code = "import sys, lockframework; print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "lockframework.container" in module_names
    assert not {"lockframework.cli", "typer", "rich"}.intersection(module_names)
