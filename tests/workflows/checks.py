"""What the workflows are checked with."""

import subprocess
import sys
import textwrap

import numpy as np

METHODS = ["auto", "exact", "sketch", "sample", "classic"]
MiB = 2**20


def assert_same_modes(found, expected, atol):
    """Compare along the first axis, up to sign and relative to the largest entry."""
    found, expected = (np.reshape(np.asarray(modes), (len(modes), -1)) for modes in (found, expected))
    signs = np.sign(np.nansum(found * expected, axis=1, keepdims=True))
    np.testing.assert_allclose(found * signs, expected, atol=atol * np.nanmax(np.abs(expected)))


def memory_used(code):
    """Run ``code`` in a new process. Return how far its resident size rose above that after the imports."""
    program = (
        "import numpy as np, psutil, streamsketch as ss\n"
        "before = psutil.Process().memory_info().rss\n"
        f"{textwrap.dedent(code)}\n"
        "peak = next(line for line in open('/proc/self/status') if line.startswith('VmHWM'))\n"
        "print(int(peak.split()[1]) * 1024 - before)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return int(done.stdout.split()[-1])
