"""The kernel cache: where compiled code is kept, and when it is compiled again."""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import event

from driftwake.learning import jit, kernel_cache, kernel_compiler
from driftwake.learning.intrinsics import never_inline

CALLEE = "from driftwake.learning.jit import kernel\n@kernel\ndef answer():\n    return {}\n"
CALLER = """
from driftwake.callee import answer
from driftwake.learning.jit import announce_compiling, kernel
@kernel
def twice():
    return 2 * answer()
with announce_compiling():
    print(twice())
"""


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """The three places that are tried, in order. None exists yet."""
    places = [tmp_path / "chosen", tmp_path / "home/kernels", tmp_path / f"driftwake-kernels-{os.getuid()}"]
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(places[0]))
    monkeypatch.setattr(kernel_cache.platformdirs, "user_cache_path", lambda _: places[1].parent)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return places


def test_compiled_code_is_reused_until_a_callee_in_another_file_changes(tmp_path):
    package = tmp_path / "driftwake"
    (package / "learning").mkdir(parents=True)
    (package / "__init__.py").touch()
    for module in jit, kernel_cache, kernel_compiler:
        shutil.copy(module.__file__, package / "learning")
    (package / "caller.py").write_text(CALLER)
    (package / "callee.py").write_text(CALLEE.format(1))

    def run(folder=tmp_path):
        command = [sys.executable, "-B", "-c", "import driftwake.caller"]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        output = subprocess.check_output(command, cwd=folder, env=environment, text=True)
        return output.count("compiling the learner"), int(output.split()[-1])

    assert run() == (1, 2)
    assert run() == (0, 2)
    shutil.copytree(package, tmp_path / "elsewhere" / "driftwake")
    assert run(tmp_path / "elsewhere") == (0, 2)
    (package / "callee.py").write_text(CALLEE.format(21))
    assert run() == (1, 42)


def hash_changes_with_callee(root, files, jit_module="driftwake.learning.jit"):
    """Whether an edit of `driftwake/kernels/callee.py` changes the source hash of `driftwake/app/caller.py`."""
    files = {"__init__.py": "", "kernels/__init__.py": "", "kernels/callee.py": "answer = 1"} | files
    files[jit_module.removeprefix("driftwake.").replace(".", "/") + ".py"] = Path(kernel_cache.__file__).read_text()
    for name, text in files.items():
        (root / "driftwake" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "driftwake" / name).write_text(text)

    def source_hash():
        # A new copy of the module each time, since it remembers the hashes.
        spec = spec_from_file_location(jit_module, root / f"{jit_module.replace('.', '/')}.py")
        spec.loader.exec_module(module := module_from_spec(spec))
        return module.source_hash(root / "driftwake/app/caller.py")

    before = source_hash()
    (root / "driftwake/kernels/callee.py").write_text("answer = 21")
    return source_hash() != before


@pytest.mark.parametrize("jit_module", ["driftwake.jit", "driftwake.learning.jit", "driftwake.learning.numba.jit"])
def test_the_source_hash_covers_a_callee_however_deep_the_jit_module_lies(tmp_path, jit_module):
    files = {"app/caller.py": "from driftwake.kernels.callee import answer"}
    assert hash_changes_with_callee(tmp_path, files, jit_module)


@pytest.mark.parametrize(
    ("statement", "others"),
    [
        ("import driftwake.kernels.callee", {}),
        ("from driftwake.kernels import callee", {}),
        ("from ..kernels.callee import answer", {}),
        ("from ..kernels import callee", {}),
        ("from . import sibling", {"app/sibling.py": "from ..kernels.callee import answer"}),
        ("try:\n    from driftwake.kernels.callee import answer\nexcept ImportError:\n    pass", {}),
        (
            "from driftwake.kernels import answer",
            {"kernels/__init__.py": "from driftwake.kernels.callee import answer"},
        ),
        ("from driftwake.kernels import answer", {"kernels/__init__.py": "from .callee import *"}),
        ("from driftwake import answer", {"__init__.py": "from .kernels.callee import answer"}),
        ("import driftwake.kernels.other", {"kernels/__init__.py": "from .callee import answer"}),
    ],
)
def test_the_source_hash_follows_re_exports_and_every_form_of_import(tmp_path, statement, others):
    assert hash_changes_with_callee(tmp_path, {"app/caller.py": statement} | others)


def test_the_source_hash_ignores_a_file_that_is_not_imported(tmp_path):
    files = {"app/caller.py": "import numpy\nfrom driftwake.kernels import other", "kernels/other.py": ""}
    assert not hash_changes_with_callee(tmp_path, files)


@pytest.mark.parametrize("blocked", range(4))
def test_the_first_folder_that_can_be_written_is_used(folders, blocked):
    for folder in folders[:blocked]:
        folder.parent.mkdir(exist_ok=True)
        folder.touch()
    assert kernel_cache.cache_root.__wrapped__() == [*folders, None][blocked]


def test_a_temporary_folder_that_another_user_made_is_not_used(folders, monkeypatch):
    other_user = os.getuid() + 1
    monkeypatch.setattr(os, "getuid", lambda: other_user)
    assert list(kernel_cache._cache_folders()) == folders[:2]


def test_a_kernel_runs_where_nothing_can_be_written(monkeypatch):
    monkeypatch.setattr(kernel_cache, "cache_root", lambda: None)
    assert jit.noalloc_kernel(lambda x: x + 1)(1) == 2


def test_the_cache_folder_of_the_users_own_functions_is_left_alone(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "theirs")
    monkeypatch.setattr(kernel_cache, "cache_root", lambda: tmp_path)
    declared = jit.kernel(lambda: 1)
    assert Path(declared.stats.cache_path).is_relative_to(tmp_path)
    assert (numba.config.CACHE_DIR, numba.config.CACHE_LOCATOR_CLASSES) == ("theirs", "")


def test_a_callee_is_compiled_once_for_all_constants_and_can_still_be_called_from_python(monkeypatch):
    monkeypatch.setattr(kernel_cache, "cache_root", lambda: None)
    double = jit.noalloc_kernel(lambda x: 2 * x)
    caller = jit.kernel(lambda x: double(1) + double(2) + double(x))
    with event.install_recorder("numba:compile") as recorder:
        assert caller(4) == 14
    assert sum(one.is_start and one.data["dispatcher"].py_func is double.py_func for _, one in recorder.buffer) == 1
    assert not double.signatures
    assert double(21) == 42


def test_a_callee_does_not_take_the_options_of_its_first_caller(monkeypatch):
    monkeypatch.setattr(kernel_cache, "cache_root", lambda: None)

    @jit.kernel
    def allocating(count):
        never_inline()
        return np.ones(count).sum()

    assert jit.inline_kernel(lambda count: allocating(count))(3) == 3
