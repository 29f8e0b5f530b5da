# shellcheck shell=bash
# Clean Debian roots for the checks that need one, made with debootstrap and buildah: no engine or registry is needed.
# They are kept under build-roots/. Source this from the repository's root.

((EUID == 0)) || { echo "this check makes chroots, so it must run as root" >&2 && exit 2; }

readonly roots=$PWD/build-roots base=localhost/debian-base:12
export BUILDAH_ISOLATION=chroot BUILDAH_FORMAT=docker CONTAINERS_STORAGE_CONF=$roots/storage.conf

mkdir -p "$roots"
cat >"$CONTAINERS_STORAGE_CONF" <<TEXT
[storage]
driver = "${STORAGE_DRIVER:-overlay}"
graphroot = "$roots/storage"
runroot = "$roots/run"
TEXT
trap 'buildah rm --all >/dev/null' EXIT

# Builds in a root share this machine's compiler cache. They find what a checkout has compiled if the machine's
# `base_dir` is a folder above that checkout, other than /.
printf 'base_dir = /src\nhash_dir = false\nmax_size = 0\n' >"$roots/ccache.conf"
mkdir -p "$(ccache -k cache_dir)"
# shellcheck disable=SC2034
readonly share_ccache=(-v "$(ccache -k cache_dir):/root/.cache/ccache" -v "$roots/ccache.conf:/etc/ccache.conf:ro")

make_base() {
  local container root
  container=$(buildah from scratch)
  root=$(buildah mount "$container")
  debootstrap --variant=minbase bookworm "$root" "${DEBIAN_MIRROR:-http://deb.debian.org/debian}" >"$roots/base.log"
  rm "$root"/var/cache/apt/archives/*.deb
  # As in Debian's own images, packages start no services.
  printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$root/usr/sbin/policy-rc.d"
  echo force-unsafe-io >"$root/etc/dpkg/dpkg.cfg.d/no-sync"
  # For a network that needs authorities of its own.
  cp -r /usr/local/share/ca-certificates "$root/usr/local/share/"
  buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
  buildah commit -q --rm "$container" "$base"
}

buildah inspect --type image "$base" &>/dev/null || make_base

# install_in CONTAINER PACKAGE...
install_in() {
  buildah run "$1" apt-get update -qq
  buildah run --env DEBIAN_FRONTEND=noninteractive "$1" apt-get install -y -qq --no-install-recommends "${@:2}" >/dev/null
}

# check_main_job [OPTION...] CONTAINER
check_main_job() { buildah run -v "$PWD/tests/deploy:/check:ro" "$@" bash /check/main_job.sh; }
