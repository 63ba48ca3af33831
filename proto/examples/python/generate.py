"""Generates the Python package `muster` from proto/, in the folder given or else beside this file.

Python's own `operator` module would hide stubs generated from proto/operator, so those files are
compiled as muster/operator. Their protobuf package keeps its name, and nothing changes on the wire.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
FOLDERS = {"operator": "muster/operator", "muster/v1": "muster/v1"}


def main() -> None:
    out = Path(sys.argv[1]).resolve() if len(sys.argv) > 1 else HERE
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as staging:
        names = []
        for source, target in FOLDERS.items():
            Path(staging, target).mkdir(parents=True)
            for file in (HERE.parent.parent / source).glob("*.proto"):
                names.append(f"{target}/{file.name}")
                text = file.read_bytes().replace(b'import "operator/', b'import "muster/operator/')
                Path(staging, names[-1]).write_bytes(text)
        outputs = [f"--{kind}_out={out}" for kind in ("python", "pyi", "grpc_python")]
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", "-I.", *outputs, *names], cwd=staging, check=True)
    for package in ("muster", *FOLDERS.values()):
        (out / package / "__init__.py").touch()


if __name__ == "__main__":
    main()
