import errno
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba.core.caching
import numpy as np
import pytest

from embedkit.core import kernel_cache


def test_an_edit_to_a_helper_in_another_file_takes_effect(tmp_path):
    package = tmp_path / "package"
    (package / "core").mkdir(parents=True)
    shutil.copy(kernel_cache.__file__, package / "core")
    (package / "main.py").write_text(
        "import numba\n"
        "from package.core.kernel_cache import enable_cache\n"
        "from package.helper import helper\n"
        "@numba.njit\n"
        "def outer(): return helper()\n"
        "enable_cache(outer)\n"
        "print(outer(), len(outer.stats.cache_hits))\n"
    )

    def run(value):
        (package / "helper.py").write_text(f"import numba\n@numba.njit\ndef helper(): return {value}\n")
        command, environment = (
            [sys.executable, "-B", "-m", "package.main"],
            os.environ | {"NUMBA_CACHE_DIR": "cache"},
        )
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    assert [run(1), run(1), run(2)] == [["1", "0"], ["1", "1"], ["2", "0"]]
    assert len(list(tmp_path.rglob("*.nbi"))) == 1  # the old code is gone


@pytest.mark.parametrize(
    ("owner", "method", "code"),
    [("_CacheLocator", "ensure_cache_path", errno.EROFS), ("IndexDataCacheFile", "save", errno.ENOSPC)],
    ids=["read-only", "full"],
)
def test_a_library_that_insists_on_caching_works_without_a_folder(owner, method, code, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(getattr(numba.core.caching, owner), method, refuse)
    path = Path(tmp_path, "library.py")
    path.write_text(
        "import numba\n"
        "@numba.njit('i8(i8)', cache=True)\n"
        "def double(x): return 2 * x\n"
        "@numba.vectorize(cache=True)\n"
        "def triple(x): return 3 * x\n"
    )
    specification = importlib.util.spec_from_file_location("library", path)
    library = importlib.util.module_from_spec(specification)
    with pytest.raises((OSError, RuntimeError)):
        specification.loader.exec_module(library)
    with kernel_cache.best_effort_caching():
        specification.loader.exec_module(library)
    assert library.double(4) == 8
    assert library.triple(np.arange(3)).tolist() == [0, 3, 6]
