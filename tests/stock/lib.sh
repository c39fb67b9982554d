# shellcheck shell=bash
# What the installers of stock clients share.
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib.sh"

# install_clients PROTOCOL LANGUAGE...: in each language's folder, calls `install_LANGUAGE DESTINATION`, unless
# nothing has changed since the last time.
install_clients() {
  local protocol=$1 language home version
  for language in "${@:2}"; do
    home=$CACHE/stock/$protocol/$language
    mkdir -p "$home"
    cd "$ROOT/tests/stock/$protocol/$language" || return
    version=$(find . ../install -name '.?*' -prune -o -type f -print | sort | xargs cat | cksum)
    (
      flock 9
      [[ $(cat "$home/version" 2>/dev/null) == "$version" ]] && exit
      say "Installing the $protocol RocketMQ client for $language"
      trap '(($? == 0)) || tail -n 40 "$home/install.log" >&2' EXIT
      (set -e && "install_$language" "$home") &>"$home/install.log"
      echo "$version" >"$home/version"
    ) 9>"$home/lock"
  done
}

# install_venv DESTINATION: installs requirements.txt.
install_venv() {
  need python3
  python3 -c 'import ensurepip' || need_packages python3-venv
  python3 -m venv "$1"
  "$1/bin/pip" install --requirement requirements.txt
}
