#!/usr/bin/env bash
# Installs, through apt, the programs that only the tests use. `make test` runs this.
# A program that cannot be installed is no error: the tests that need it are skipped.
set -uo pipefail

# PROGRAM:PACKAGE
wanted=(
  chromium:chromium curl:curl fish:fish git-lfs:git-lfs initdb:postgresql openssl:openssl
  prometheus:prometheus ps:procps zsh:zsh
  bundle:ruby-bundler rake:rake rspec:ruby-rspec composer:composer phpunit:phpunit
)

missing() {
  # Debian keeps PostgreSQL's server programs off the PATH.
  for folder in /usr/lib/postgresql/*/bin; do PATH=$PATH:$folder; done
  for each in "${wanted[@]}"; do
    command -v "${each%:*}" >/dev/null || echo "${each#*:}"
  done
}

announce_and_run() {
  echo "Running${sudo:+ (sudo may ask for your password)}: $*" >&2
  "$@" >/dev/null
}

[ -n "$(missing)" ] || exit 0
sudo=
[ "$(id -u)" = 0 ] || sudo=sudo
if command -v apt-get >/dev/null && { [ -z "$sudo" ] || command -v sudo >/dev/null; }; then
  if announce_and_run $sudo apt-get -qq update; then
    # One package that this distribution lacks would make apt refuse them all.
    available=$(for package in $(missing); do
      [ -z "$(apt-cache madison "$package")" ] || echo "$package"
    done)
    # shellcheck disable=SC2086
    if [ -n "$available" ] &&
      announce_and_run $sudo apt-get -qq install -y --no-install-recommends $available &&
      grep -qE 'postgresql|prometheus' <<<"$available"; then
      echo "The tests start their own servers. You can disable any that the packages enabled." >&2
    fi
  fi
fi

left=$(missing | xargs)
[ -z "$left" ] || echo "Not installed, so the tests that need them are skipped: $left" >&2
