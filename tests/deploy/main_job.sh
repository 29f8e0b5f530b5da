#!/usr/bin/env bash
# The main job, with an installed `tidemill` and no CUDA: learn from a fleet, answer, stop, and start from where it was.
set -euo pipefail
cd "$(mktemp -d)"

fail() {
  echo "main job: $1" >&2
  cat log >&2
  exit 1
}

cat >tidemill.toml <<'TEXT'
[server]
grpc = "127.0.0.1:0"
http = "127.0.0.1:0"

[models.m]
task = "forecast"
inputs = ["a", "b"]
source = { time_zone = "Europe/Rome" }
TEXT

start() {
  : >log
  tidemill serve --config tidemill.toml 2>log &
  service=$!
  for _ in {1..300}; do
    read -r grpc http < <(sed -nE 's/.*serving gRPC on (.*) and HTTP on (.*)/\1 \2/p' log) && return
    sleep 0.1
  done
  fail "the service did not start"
}

stop() {
  kill "$service"
  wait "$service" || fail "the service did not stop cleanly"
}

get() {
  exec 3<>"/dev/tcp/${http/://}"
  printf 'GET %s HTTP/1.0\r\n\r\n' "$1" >&3
  cat <&3
}

trap 'kill "$service" 2>/dev/null || true' EXIT
start
tidemill --version
[[ $(LC_ALL=C.UTF-8 locale charmap) == UTF-8 ]] || fail "no C.UTF-8 locale, by which text is split into words"
tidemill simulate --server "$grpc" --devices 10 --rate 2000 --seconds 5
[[ $(tidemill predict --server "$grpc" --device sim-3 --json) == *'"forecast":{"a":{"value":['* ]] || fail "no forecast"
[[ $(get /static/chart.min.js) == *Chart.js* ]] || fail "no console"
[[ $(get /api/v1/models/m/devices/sim-3/forecast) == *'"forecast":{"a":{"value":['* ]] || fail "no HTTP API"
[[ ${CLIENT:-} ]] && { "$CLIENT" "$grpc" || fail "the C++ client failed"; }
stop

start
metrics=$(get /metrics)
grep -E '^tidemill_samples_total.*"accepted"} 1000[01]$' <<<"$metrics" || fail "samples were lost"
grep -E '^tidemill_error_ratio.* 0\.[0-4]' <<<"$metrics" || fail "the model does not halve the last value's error"
stop

# The package only recommends libpq, which is loaded when a sink needs it.
if [[ ${LIBPQ:-} ]]; then
  printf '[sinks.db]\ntype = "postgres"\nurl = "postgresql://127.0.0.1/none"\n' >>tidemill.toml
  tidemill check --offline --config tidemill.toml || fail "no libpq"
fi
echo "main job: passed"
