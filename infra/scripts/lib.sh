# shellcheck shell=bash
# What the provide-*.sh scripts share. Their standard output carries only the
# folder that they provide, so all else goes to standard error.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/muster

say() { printf '%s\n' "$*" >&2; }
die() { say "${0##*/}: $*"; exit 1; }
has() { command -v "$1" >/dev/null; }

# lock waits for other installations, and holds them off until this shell ends.
lock() {
  [[ -z ${locked-} ]] || return 0
  mkdir -p "$cache"
  exec 9>"$cache/install.lock"
  if has flock; then
    flock 9
  else # macOS
    perl -MFcntl=:flock -e 'open(my $f, ">&=9") or die $!; flock($f, LOCK_EX) or die $!'
  fi
  locked=yes
}

install_debian() {
  has apt-get || return 1
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  if ((EUID != 0)); then
    has sudo || return 1
    apt=(sudo "${apt[@]}")
  fi
  say "Installing $1 with apt-get"
  "${apt[@]}" update || say "apt-get update failed; trying the package lists at hand"
  "${apt[@]}" install -y --no-install-recommends "$1"
}

# install_conda gives each package an environment of its own, $cache/conda/NAME.
install_conda() {
  local prefix=$cache/conda/${1%%[=<>]*} conda
  for conda in micromamba mamba conda; do
    has "$conda" || continue
    say "Installing $1 from conda-forge into $prefix"
    # An environment can't be moved, so a marker tells an interrupted one from a whole one.
    if [[ -e $prefix.partial ]]; then rm -rf "$prefix"; fi
    mkdir -p "$cache/conda" && touch "$prefix.partial" &&
      "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$1" &&
      rm "$prefix.partial"
    return
  done
  return 1
}

install_brew() {
  has brew || return 1
  say "Installing $1 with Homebrew"
  brew install "$1"
}

# program_folders lists the folders in which programs may be, the PATH first.
program_folders() {
  local prefix
  tr : '\n' <<<"$PATH"
  printf '%s\n' /usr/sbin /usr/lib/postgresql/*/bin /usr/pgsql-*/bin /usr/lib/jvm/*/bin \
    {/opt/homebrew,/usr/local,/home/linuxbrew/.linuxbrew}/opt/{postgresql,openjdk}*/bin \
    /Applications/Postgres.app/Contents/Versions/*/bin
  for prefix in "$cache"/conda/*; do
    [[ -e $prefix.partial ]] || printf '%s\n' "$prefix/bin"
  done
}

# find_folder CHECK sets folder to the first one for which `CHECK FOLDER` succeeds.
find_folder() {
  local folders
  folders=$(program_folders)
  while IFS= read -r folder; do
    if [[ $folder == /* ]] && "$1" "$folder" </dev/null; then return 0; fi
  done <<<"$folders"
  return 1
}

# provide WHAT CHECK DEBIAN CONDA BREW is find_folder, but installs one of the
# packages if it must. An empty name means that there is no such package.
provide() {
  local what=$1 check=$2 debian=$3 conda=$4 brew=$5 source package
  find_folder "$check" && return
  lock
  find_folder "$check" && return

  # Ordinary users are spared sudo where possible. Root's servers run under
  # another account, which can't read root's cache.
  local sources=(conda brew debian)
  if ((EUID == 0)); then sources=(debian conda); fi
  for source in "${sources[@]}"; do
    package=${!source}
    [[ -n $package ]] || continue
    # A daemon that a package starts must not inherit the lock.
    if "install_$source" "$package" >&2 9>&- && find_folder "$check"; then return; fi
  done
  die "could not install $what. Install it yourself (Debian: ${debian:-none}; conda-forge: ${conda:-none}; Homebrew: ${brew:-none}) and try again."
}
