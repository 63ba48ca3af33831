#!/usr/bin/env bash
# Fills dist/ with an archive for each platform, and their checksums.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source-path=SCRIPTDIR source=lib.sh
source "$here/lib.sh"
cd "$here/../.."

(($# > 1)) || die "usage: dist.sh VERSION OS/ARCH..."
version=$1
shift
# The version is also the tag of the images that the charts ask for.
[[ $version =~ ^[A-Za-z0-9_][A-Za-z0-9_.-]*$ ]] || die "the version '$version' may hold only letters, digits, '_', '.' and '-'"
for platform; do
  [[ $platform =~ ^(linux|darwin)/[a-z0-9]+$ ]] || die "'$platform' is not a platform such as linux/amd64 or darwin/arm64"
done

staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
mkdir "$staging/dist"

if [[ $(tar --version) == *GNU* ]]; then owner=(--owner=0 --group=0); else owner=(--uid 0 --gid 0); fi
if has sha256sum; then checksum=(sha256sum); else checksum=(shasum -a 256); fi

for platform; do
  name=muster-$version-${platform/\//-}
  say "Building $name"
  GOOS=${platform%/*} GOARCH=${platform#*/} "$here/build-release.sh" "$version" "$staging/$name/bin"
  { find README.md docs infra/helm proto/examples -type f ! -name '*.pyc' && find proto -name '*.proto'; } | tar -cf - -T - | tar -xf - -C "$staging/$name"
  for chart in infra/helm/*/Chart.yaml; do
    sed "s/^appVersion: .*/appVersion: \"$version\"/" "$chart" >"$staging/$name/$chart"
  done
  COPYFILE_DISABLE=1 tar "${owner[@]}" -czf "$staging/dist/$name.tar.gz" -C "$staging" "$name"
  rm -rf "${staging:?}/$name"
done

(cd "$staging/dist" && "${checksum[@]}" ./*.tar.gz | sed 's| \./| |' >SHA256SUMS)
rm -rf dist
mv "$staging/dist" dist
cat dist/SHA256SUMS
