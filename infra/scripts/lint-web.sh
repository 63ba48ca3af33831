#!/usr/bin/env bash
# Lints the web page and checks its types. With --write, it also formats it.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source-path=SCRIPTDIR source=lib.sh
source "$here/lib.sh"

web=$here/../../services/api/internal/web
recipe=$(cksum <"$web/package.json")
tools=$cache/web-${recipe%% *}
PATH=$("$here/provide-tool.sh" npm):$PATH

if [[ ! -e $tools/installed ]]; then
  lock
  say "Installing the web page's checkers into $tools"
  mkdir -p "$tools"
  cp "$web/package.json" "$tools"
  (cd "$tools" && npm install --silent --no-audit --no-fund --ignore-scripts >&2)
  touch "$tools/installed"
fi

cd "$web"
"$tools/node_modules/.bin/biome" check --error-on-warnings "$@" .

# tsc looks for uPlot's types in the folders above the sources, so it gets a copy of them there.
copy=$(mktemp -d "$tools/check.XXXXXX")
trap 'rm -rf "$copy"' EXIT
cp -R static types.d.ts tsconfig.json "$copy"
cd "$copy"
"$tools/node_modules/.bin/tsc"
