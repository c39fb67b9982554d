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

# Puts conda-forge's installer on the PATH. On Linux it is fetched if it is missing.
need_micromamba() {
  local version=2.9.0 platform sum home
  home=$CACHE/micromamba-$version
  PATH=$PATH:$home/bin
  have micromamba && return
  case $(uname -sm) in
  'Linux x86_64') platform=linux-64 sum=8761c382127e6363bd9e0a2451aa3ef90d071a79133f736e2f759a3bf13040dd ;;
  'Linux aarch64') platform=linux-aarch64 sum=e705ffeed90ce0659eb546e4b1e1028c9eaf0bc9cc854867b19ac5ce0ba5852f ;;
  *) return 1 ;;
  esac
  need curl && need bzip2 && mkdir -p "$home" || return
  say "Installing micromamba from conda-forge in $home"
  curl -fsSL "https://conda.anaconda.org/conda-forge/$platform/micromamba-$version-0.tar.bz2" -o "$home/package" &&
    sha256sum --check --quiet <<<"$sum  $home/package" &&
    tar -xjf "$home/package" -C "$home" bin/micromamba &&
    rm "$home/package"
}

# need_conda NAME SPEC: installs a conda-forge package in $CACHE/NAME, unless it is there. Needs no root.
need_conda() {
  local prefix=$CACHE/$1
  compgen -G "$prefix/conda-meta/${2%%=*}-*.json" >/dev/null && return 0
  need_micromamba || return 1
  say "Installing $2 from conda-forge in $prefix"
  quietly micromamba create --yes --prefix "$prefix" --override-channels --channel conda-forge "$2" || {
    rm -rf "$prefix"
    return 1
  }
}
