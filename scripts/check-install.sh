#!/usr/bin/env bash
# Installs Tidemill in clean Debian roots, from the .deb and from a clone, and runs the main job in each.
# Run it as `./dev check-install [package | source]`.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/clean-root.sh
source scripts/clean-root.sh

check_package() {
  local container version
  read -r _ version < <(build/tidemill --version)
  container=$(buildah from "$base")
  buildah copy -q "$container" "dist/tidemill_${version}_$(dpkg --print-architecture).deb" /tidemill.deb
  install_in "$container" /tidemill.deb
  check_main_job --user tidemill "$container"
  install_in "$container" linux-image-cloud-amd64 mosquitto systemd-sysv
  check_unit "$(buildah mount "$container")"
}

# Boots the root in an emulated machine with no network, which runs tests/deploy/unit.sh and powers off.
check_unit() {
  install -m 755 tests/deploy/unit.sh "$1/unit.sh"
  mke2fs -q -F -t ext4 -d "$1" "$roots/disk" 3G >/dev/null
  timeout 600 qemu-system-x86_64 -cpu max -m 2G -nic none -display none -no-reboot -serial "file:$roots/unit.log" \
    -drive "file=$roots/disk,format=raw,if=virtio" -kernel "$1"/boot/vmlinuz-* -initrd "$1"/boot/initrd.img-* \
    -append "root=/dev/vda rw quiet panic=-1 console=ttyS0 systemd.run=/unit.sh systemd.run_failure_action=poweroff"
  rm "$roots/disk"
  cat "$roots/unit.log"
  grep -q 'unit: passed' "$roots/unit.log"
}

# Of what is committed.
check_source() {
  local container
  container=$(buildah from "$base")
  install_in "$container" git
  # A worktree's own .git has no objects to clone.
  rm -rf "$roots/tidemill.git"
  git clone -q --bare --depth 1 "file://$PWD" "$roots/tidemill.git"
  buildah run "${share_ccache[@]}" -v "$roots/tidemill.git:/tidemill.git:ro" \
    --env JOBS="${JOBS:-$(nproc)}" "$container" bash -ec '
      git config --global safe.directory /tidemill.git
      git clone -q file:///tidemill.git /src/tidemill
      cd /src/tidemill
      ./dev build >/build.log 2>&1 || { tail -n 40 /build.log; exit 1; }
      cmake --install build >/dev/null
      cp -r tests/deploy/client /src/client
      cd /
      rm -r /src/tidemill
      cmake -S /src/client -B /src/client/build -G Ninja --log-level=WARNING
      ninja -C /src/client/build'
  check_main_job --env CLIENT=/src/client/build/send_one "$container"
}

case "$*" in
  package | source) "check_$1" ;;
  "") check_package; check_source ;;
  *) echo "check-install takes package or source, not $*" >&2 && exit 2 ;;
esac
