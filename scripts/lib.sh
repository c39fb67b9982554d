# shellcheck shell=bash
# What the scripts share. Source it from anywhere.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/holdfast
CARGO=${CARGO:-cargo}

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

have() { PATH=$PATH:/usr/sbin:/sbin command -v "$1" >/dev/null; }

# Where Cargo builds.
target_dir() { realpath -m "${CARGO_TARGET_DIR:-$ROOT/target}" 2>/dev/null || echo "$ROOT/target"; }

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif [[ -t 0 ]]; then
    have sudo && sudo "$@"
  else
    have sudo && sudo --non-interactive "$@"
  fi
}

# Runs a command, and shows what it printed only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || {
    printf '%s\n' "$output" >&2
    return 1
  }
}

# need_packages PACKAGE...: installs those of the Debian packages that are missing.
need_packages() {
  local package missing=()
  for package; do
    dpkg-query --show --showformat='${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "Installing ${missing[*]}"
  local apt=(as_root env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300)
  local install=("${apt[@]}" install --yes --no-install-recommends "${missing[@]}")
  # The package lists may be missing or stale.
  if ! have apt-get || ! { "${install[@]}" &>/dev/null || { quietly "${apt[@]}" update && quietly "${install[@]}"; }; }; then
    say "Cannot install ${missing[*]} (Debian's names) from here: please use your package manager"
    return 1
  fi
}

# need COMMAND [PACKAGE...]: installs the Debian packages, by default one of the same name, if COMMAND is missing.
need() {
  local command=$1
  shift
  have "$command" || need_packages "${@:-$command}"
}

# need_conda NAME SPEC: installs a conda-forge package in $CACHE/NAME, unless it is there. Needs no root.
need_conda() {
  local prefix=$CACHE/$1
  compgen -G "$prefix/conda-meta/${2%%=*}-*.json" >/dev/null && return 0
  have micromamba || return 1
  say "Installing $2 from conda-forge in $prefix"
  quietly micromamba create --yes --prefix "$prefix" --override-channels --channel conda-forge "$2" || {
    rm -rf "$prefix"
    return 1
  }
}
