"""Fills the folder that the heavy tests serve as their package index: `python -m tests.heavy.index`.

Packages come from wherever pip and micromamba are set up to look. This is the only step that downloads.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

FOLDER = Path(os.environ.get("TESTBED_HOME", "/var/tmp/skyctl-testbed"), "index")
# Only the CPU build has this version, so pip fails rather than take one with gigabytes of CUDA.
WHEELS = [os.environ.get("SKYCTL_TEST_TORCH", "torch==2.13.0+cpu"), "numpy", "ray"]
CONDA_PACKAGES = ["python=3.11", "pip", "openmpi", "mpi4py"]


def fill_simple_index(folder):
    """A server's listing of these folders is all that pip and uv need."""
    only = ["--python-version", "3.11", "--only-binary", ":all:"]
    subprocess.run([sys.executable, "-m", "pip", "download", "--quiet", "--dest", folder, *only, *WHEELS], check=True)
    for wheel in list(folder.glob("*.whl")):
        (project := folder / re.sub(r"[_.]+", "-", wheel.name.partition("-")[0]).lower()).mkdir()
        wheel.rename(project / wheel.name)


def fill_conda_channel(folder):
    solve = ["micromamba", "create", "--dry-run", "--json", "--prefix", folder / "env", "-c", "conda-forge"]
    solved = json.loads(subprocess.run([*solve, *CONDA_PACKAGES], check=True, stdout=subprocess.PIPE).stdout)
    indexes = {}
    for record in solved["actions"]["LINK"]:
        (file := folder / "conda-forge" / record["subdir"] / record["fn"]).parent.mkdir(parents=True, exist_ok=True)
        urllib.request.urlretrieve(record["url"], file)
        index = indexes.setdefault(file.parent, {"packages": {}, "packages.conda": {}})
        kept = {key: value for key, value in record.items() if value != "" and key not in ("url", "channel", "fn")}
        index["packages.conda" if file.suffix == ".conda" else "packages"][file.name] = kept
    for subdir, index in indexes.items():
        (subdir / "repodata.json").write_text(json.dumps(index))


def main():
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name, fill in (("simple", fill_simple_index), ("conda", fill_conda_channel)):
        if not (FOLDER / name).exists():
            with tempfile.TemporaryDirectory(dir=FOLDER) as draft:
                fill(Path(draft, name))
                shutil.move(Path(draft, name), FOLDER)


if __name__ == "__main__":
    main()
