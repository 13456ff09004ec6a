"""numba's cache when it is damaged or cannot be written, and the notice of compilation."""

import errno
import io
import shutil
import sys
import types

import numba
import pytest
from cases import make
from numba.core import caching

from kernelopt import losses, solve, svm
from kernelopt.backends.run import Run
from kernelopt.certificate.stack import StackJudge
from kernelopt.runtime import progress

SOURCE = """
from kernelopt.certificate.stack import StackJudge
from kernelopt.compiled import compiled

@compiled
def shifted(x):
    return x + 0x5EED5EED
"""
SHIFT = 0x5EED5EED


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Gives a compiled function as a new process would find it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    source = tmp_path / "loop.py"
    source.write_text(SOURCE)
    module = types.ModuleType("kernelopt.loop")
    monkeypatch.setitem(sys.modules, module.__name__, module)

    def load():
        exec(compile(SOURCE, source, "exec"), vars(module))
        return module.shifted

    return load


def compiles(function, x=1):
    """Whether the call, which must give the right value, had to compile."""
    value = function(x)
    assert (value, type(value)) == (x + SHIFT, type(x))
    return bool(function.stats.cache_misses)


DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "garbage": lambda content: bytes(reversed(content)),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_file_is_compiled_again_and_replaced(fresh, tmp_path, suffix, damage):
    assert compiles(fresh())
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    assert compiles(fresh())
    assert not compiles(fresh())


def test_altered_machine_code_is_not_run(fresh, tmp_path):
    assert compiles(fresh())
    (file,) = tmp_path.rglob("*.nbc")
    constant = SHIFT.to_bytes(4, "little")  # x86 code holds it as it is; all code names NRT
    file.write_bytes(file.read_bytes().replace(constant, bytes(4)).replace(b"NRT_", b"NRU_"))
    assert compiles(fresh())
    assert not compiles(fresh())


def test_a_full_disk_leaves_no_entry_that_points_to_other_code(fresh, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    assert compiles(fresh(), 1)
    next(tmp_path.rglob("*.nbi")).unlink()
    with monkeypatch.context() as patch:
        patch.setattr(caching.IndexDataCacheFile, "_save_data", fail)
        assert compiles(fresh(), 0.5)
    assert compiles(fresh(), 0.5)
    assert not compiles(fresh(), 0.5)


def test_the_folder_may_vanish_or_become_unwritable(fresh, tmp_path, monkeypatch):
    first, second, folder = fresh(), fresh(), tmp_path / "__pycache__"
    shutil.rmtree(folder)
    assert compiles(first)
    assert not compiles(fresh())
    shutil.rmtree(folder)
    folder.touch()  # a file in a folder's place cannot be written into, even by the superuser
    assert compiles(second)
    for variable in ("HOME", "XDG_CACHE_HOME", "LOCALAPPDATA"):  # the user's cache folder too
        monkeypatch.setenv(variable, str(folder))
    assert compiles(fresh())
    assert compiles(fresh())


@pytest.fixture
def compiling(fresh, monkeypatch):
    """Makes every solve call a function that is not compiled yet, once it has begun."""
    solve(make(losses.Hinge()), progress=False)
    function = fresh()

    def after_compiling(method):
        def call(*arguments, **options):
            function(1)
            function(0.5)
            return method(*arguments, **options)

        return call

    monkeypatch.setattr(progress, "_announced", False)
    monkeypatch.setattr(Run, "offer", after_compiling(Run.offer))
    monkeypatch.setattr(StackJudge, "judge", after_compiling(StackJudge.judge))
    return make(losses.Hinge())


@pytest.mark.parametrize(
    ("fit", "notices"),
    [
        (solve, 1),
        (lambda problem: solve(problem, progress=False), 0),
        (lambda problem: svm.SVC().fit(problem.X, problem.y), 1),
    ],
)
def test_a_solve_says_once_that_it_is_compiling(compiling, capsys, fit, notices):
    fit(compiling)
    out, err = capsys.readouterr()
    assert (out, err.count("compiling"), err.count("\n")) == ("", notices, notices)


def test_the_notice_has_a_line_of_its_own(compiling, capsys):
    solve(compiling, progress=True)
    lines = capsys.readouterr().err.replace("\r", "\n").splitlines()
    place = lines.index(progress._COMPILING)
    assert any("gap" in line for line in lines[:place])
    assert any("gap" in line for line in lines[place:])


@pytest.mark.parametrize("stream", [None, io.StringIO()], ids=["absent", "closed"])
def test_the_notice_needs_no_standard_error(compiling, capsys, monkeypatch, stream):
    if stream is not None:
        stream.close()
    monkeypatch.setattr(sys, "stderr", stream)
    assert solve(compiling).status == "optimal"
    assert capsys.readouterr().out == ""
