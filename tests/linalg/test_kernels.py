import os
import subprocess
import sys

# Numba reads its index, picks a free file name and writes the index back. The pause makes processes overlap in that.
SCRIPT = """
import sys, time
import numpy as np
from numba.core.caching import IndexDataCacheFile
from streamsketch.linalg.kernels import sum_of_squares

save = IndexDataCacheFile._save_index
def slowly(self, overloads):
    time.sleep(1)
    save(self, overloads)
IndexDataCacheFile._save_index = slowly

print(flush=True)
sys.stdin.read()
for dtype in sys.argv[1:]:
    assert sum_of_squares(np.array([3, 4], dtype)) == 25
"""
DTYPES = ("float32", "float64", "complex64")


def test_processes_that_compile_at_once_each_get_a_file_in_the_cache(tmp_path):
    def run(*commands):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        processes = [subprocess.Popen([sys.executable, "-c", SCRIPT, *c], env=env, **pipes) for c in commands]
        for process in processes:
            process.stdout.readline()
        for process in processes:
            process.stdin.close()
        assert not any(process.wait() for process in processes)

    run(*[[dtype] for dtype in DTYPES])
    assert len(list(tmp_path.rglob("*.nbc"))) == len(DTYPES)
    run(DTYPES)
