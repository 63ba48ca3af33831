#!/usr/bin/env bash
# Prints the folder that holds the programs of an earlier commit, building them if need be.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source-path=SCRIPTDIR source=lib.sh
source "$here/lib.sh"

commit=${1:?usage: provide-release.sh COMMIT}
folder=$cache/release-$commit

[[ -d $folder ]] || lock
if [[ ! -d $folder ]]; then
  say "Building commit $commit into $folder"
  source=$(mktemp -d "$cache/source.XXXXXX")
  trap 'rm -rf "$source"' EXIT
  git -C "$here/../.." archive "$commit" | tar -x -C "$source"
  (cd "$source" && GOWORK=$source/go.work go build -buildvcs=false -o bin/ ./services/cmd/... 9>&-)
  mv "$source/bin" "$folder"
fi
echo "$folder"
