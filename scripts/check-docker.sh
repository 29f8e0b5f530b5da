#!/usr/bin/env bash
# Builds an image from docker/Dockerfile with no Docker engine, runs the main job in it, and then the compose file's
# services. Run it as `./dev check-docker [cpu | cuda]`.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly target=${1:-cpu}
[[ $target == cpu || $target == cuda ]] || { echo "check-docker takes cpu or cuda, not $target" >&2 && exit 2; }
compose=(docker compose)
"${compose[@]}" version &>/dev/null || compose=(docker-compose)
# shellcheck source=scripts/clean-root.sh
source scripts/clean-root.sh

"${compose[@]}" -f docker/compose.yaml config --format json >"$roots/compose.json" ||
  { echo "this needs Docker Compose 2 or later, with or without an engine; conda-forge has it" >&2 && exit 1; }
"${compose[@]}" -f docker/compose.yaml -f docker/compose.gpu.yaml --profile postgres config --quiet

buildah bud -f docker/Dockerfile --target "$target" -t "tidemill:$target" --layers "${share_ccache[@]}" \
  --build-arg BASE="$base" --build-arg TIDEMILL_COMMIT="$(git rev-parse --short=12 HEAD)" \
  --build-arg JOBS="${JOBS:-}" --build-arg CUDA_ARCHITECTURES="${CUDA_ARCHITECTURES:-}" .
buildah images "tidemill:$target"

service=$(buildah from "localhost/tidemill:$target")
check_main_job --env LIBPQ=1 "$service"
if [[ $target == cuda ]]; then
  # Without a driver the service does not load the module, so the linker is asked instead.
  unresolved=$(buildah run "$service" sh -c 'ldd -r /usr/lib/tidemill/libtidemill_cuda.so /opt/nvidia/lib/* 2>&1')
  if grep -E 'not found|undefined symbol' <<<"$unresolved"; then exit 1; fi
  exit
fi

# Debian's Mosquitto and Prometheus stand in for their images.
others=$(buildah from "$base")
install_in "$others" mosquitto prometheus
buildah inspect --type image "tidemill:$target" >"$roots/image.json"
unshare --net --mount --pid --fork --kill-child /usr/bin/python3 -B tests/deploy/compose_stack.py \
  "$roots/compose.json" "$roots/image.json" "$(buildah mount "$service")" "$(buildah mount "$others")"
