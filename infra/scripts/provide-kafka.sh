#!/usr/bin/env bash
# Prints the folder that holds Apache Kafka's broker and console tools, fetching
# them from Maven Central if need be.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source-path=SCRIPTDIR source=lib.sh
source "$here/lib.sh"

oldest_java=17

holds_java() {
  local pattern='version "([0-9]+)'
  [[ -x $1/java && $("$1/java" -version 2>&1) =~ $pattern ]] && ((BASH_REMATCH[1] >= oldest_java))
}

install_kafka() {
  local staging=$home.partial maven tool
  maven=$("$here/provide-tool.sh" mvn)/mvn # before the lock, which it may need
  provide "Java $oldest_java or later" holds_java default-jre-headless openjdk=21 openjdk@21
  lock
  [[ ! -x $home/java ]] || return 0

  say "Fetching Apache Kafka $version into $home"
  rm -rf "$staging" "$home"
  mkdir -p "$staging/bin"
  JAVA_HOME=$("$folder/java" -XshowSettings:properties -version 2>&1 | sed -n 's/^ *java\.home = //p') \
    "$maven" --batch-mode --quiet --file "$here/kafka.pom.xml" \
    dependency:copy-dependencies -DincludeScope=runtime -DoutputDirectory="$staging/libs" >&2
  ln -s "$folder/java" "$staging/java"
  install -m 755 "$here/kafka-launcher.sh" "$staging/launcher"
  sed -n 's/^  \(kafka-[a-z-]*\)) .*/\1/p' "$here/kafka-launcher.sh" | while read -r tool; do
    ln -s ../launcher "$staging/bin/$tool"
  done
  mv "$staging" "$home"
}

version=$(sed -n 's|.*<kafka.version>\(.*\)</kafka.version>.*|\1|p' "$here/kafka.pom.xml")
recipe=$(cat "$here/kafka.pom.xml" "$here/kafka-launcher.sh" | cksum)
home=$cache/kafka-$version-${recipe%% *}

[[ -x $home/java ]] || install_kafka
echo "$home/bin"
