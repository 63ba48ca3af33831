#!/usr/bin/env bash
# Fails if the generated code differs from what buf generates now. It changes no
# file and does not ask git, so uncommitted work makes no difference.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source-path=SCRIPTDIR source=lib.sh
source "$here/lib.sh"

root=$here/../..
fresh=$(mktemp -d)
trap 'rm -rf "$fresh"' EXIT

# generated_files lists what protoc's plugins wrote, so that a leftover is noticed too.
generated_files() {
  (cd "$root" && find proto services -type f \( -name '*.pb.go' -o -name '*.pb.gw.go' -o -name '*.swagger.json' \))
}

(cd "$root/proto" && buf generate --output "$fresh/proto")

stale=$(
  { generated_files && (cd "$fresh" && find . -type f | cut -c3-); } | sort -u |
    while read -r file; do
      cmp -s "$root/$file" "$fresh/$file" || echo "  $file"
    done
)
[[ -z $stale ]] || die "run 'make generate', and delete any of these that it no longer writes:"$'\n'"$stale"
