#!/usr/bin/env bash
# Prints the folder that holds PostgreSQL's initdb and postgres, installing them if need be.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source-path=SCRIPTDIR source=lib.sh
source "$here/lib.sh"

oldest_major=15

holds_postgres() {
  local pattern='\(PostgreSQL\) ([0-9]+)'
  [[ -x $1/initdb && -x $1/postgres && $("$1/postgres" --version) =~ $pattern ]] &&
    ((BASH_REMATCH[1] >= oldest_major))
}

if [[ -n ${MUSTER_POSTGRES_BIN-} ]]; then
  folder=$MUSTER_POSTGRES_BIN
  holds_postgres "$folder" || die "MUSTER_POSTGRES_BIN=$folder does not hold PostgreSQL $oldest_major or later"
else
  provide "PostgreSQL $oldest_major or later" holds_postgres postgresql postgresql=18 postgresql@18
fi
echo "$folder"
