"""The stress command's random cases run on the CPU, and its checks notice faults."""

import os
import re
import subprocess
import sys
from pathlib import Path

import fastpw

ROOT = Path(__file__).parents[2]

FAULTS = """
import os
import fastpw

matvec, index_add_ = fastpw.matvec, fastpw.index_add_

def overruns(x, *args, **kwargs):
    x.as_strided((), (), x.storage_offset() - 1).zero_()
    return index_add_(x, *args, **kwargs)

fastpw.matvec = lambda *args, **kwargs: matvec(*args, **kwargs) + 1
fastpw.index_add_ = overruns
fastpw.addmv = lambda *args, **kwargs: os._exit(9)
"""


def stress(*arguments, first=""):
    paths = [ROOT / "tests", Path(fastpw.__file__).parents[1], *sys.path]
    script = f"{first}\nimport runpy; runpy.run_module('stress', run_name='__main__')"
    done = subprocess.run(
        [sys.executable, "-c", script, "differential", "--device=cpu", "--workers=1", *arguments],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, paths))},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=300,
    )
    return done.returncode, done.stdout


def test_stock_kernels_pass():
    code, output = stress("--cases=600")
    assert code == 0, output
    assert "600 of 600 cases ran" in output


def test_faults_are_named_by_seed_and_the_run_goes_on():
    code, output = stress("--cases=400", first=FAULTS)
    assert code == 1, output
    assert "not equal: against float64" in output
    assert "not untouched" in output
    crashed = re.search(r"crash: (\d+) failed", output)
    assert crashed, output
    assert f"{400 - int(crashed[1])} of 400 cases ran" in output

    seed = re.search(r"FAILED --only (\d+): matvec", output)[1]
    code, output = stress("--only", seed, first=FAULTS)
    assert code == 1, output
    assert f"FAILED --only {seed}: matvec" in output
