#!/usr/bin/env bash
# Prints the folder that holds a Python with the examples' libraries and linters, installing them if need be.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source-path=SCRIPTDIR source=lib.sh
source "$here/lib.sh"

examples=$here/../../proto/examples/python
recipe=$(cat "$examples"/requirements*.txt | cksum)
venv=$cache/python-${recipe%% *}

holds_python() {
  [[ -x $1/python3 ]] && "$1/python3" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null
}

# An environment can't be moved, so a marker tells a whole one from an interrupted one.
installed() { [[ -e $venv/installed && -x $venv/bin/python ]]; }

if ! installed; then
  provide "Python 3.10 or later" holds_python python3-venv python=3.13 python
  lock
  if ! installed; then
    say "Installing the Python examples' libraries into $venv"
    "$folder/python3" -m venv --clear "$venv" >&2
    "$venv/bin/pip" install --quiet --disable-pip-version-check --no-compile \
      --requirement "$examples/requirements.txt" --requirement "$examples/requirements-lint.txt" >&2
    touch "$venv/installed"
  fi
fi
echo "$venv/bin"
