#!/usr/bin/env bash
# Unpacks the nats-server of a later Debian release as FOLDER/nats-server, and installs nothing. The package needs only
# the C library, and apt checks its signature.
set -euo pipefail

if (($# < 1)); then
  echo "Usage: $0 FOLDER [SUITE]   SUITE is sid unless given" >&2
  exit 2
fi
mkdir -p "$1"
folder=$(realpath "$1")
suite=${2:-sid}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
chmod 755 .
mkdir -p lists/partial

echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian $suite main" >sources.list
apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$work/lists"
  -o "Dir::Cache=$work" -o Acquire::Languages=none -o "APT::Sandbox::User=$(id -un)")
"${apt[@]}" update
"${apt[@]}" download "nats-server/$suite"
dpkg-deb -x nats-server_*.deb unpacked
unpacked/usr/sbin/nats-server --version
mv unpacked/usr/sbin/nats-server "$folder/"
