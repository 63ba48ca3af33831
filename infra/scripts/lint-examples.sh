#!/usr/bin/env bash
# Lints the Python examples, and checks their types against freshly generated stubs.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
bin=$("$here/provide-python.sh")
stubs=$(mktemp -d)
trap 'rm -rf "$stubs"' EXIT

cd "$here/../../proto/examples/python"
"$bin/ruff" check --no-cache ./*.py
"$bin/ruff" format --no-cache --diff ./*.py
"$bin/python" generate.py "$stubs"
MYPYPATH=$stubs "$bin/mypy" --strict --cache-dir "$bin/../mypy-cache" ./*.py
