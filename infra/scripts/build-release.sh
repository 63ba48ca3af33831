#!/bin/sh
# Builds every program into a folder, for $GOOS and $GOARCH, as the archives and images hold them.
set -eu
version=${1:?usage: build-release.sh VERSION FOLDER} folder=${2:?usage: build-release.sh VERSION FOLDER}

CGO_ENABLED=0 go build -trimpath -buildvcs=false \
  -ldflags "-s -w -X example.com/muster/services/internal/base/version.Version=$version" \
  -o "$folder/" example.com/muster/services/cmd/...
