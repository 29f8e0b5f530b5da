#!/usr/bin/env bash
# Runs a broker, the service and a simulated fleet on loopback, and shows its forecasts and incidents.
# Usage, from the repository's root: scripts/demo.sh [--seconds N]. TIDEMILL names the executable.
set -euo pipefail

tidemill=${TIDEMILL:-build/tidemill}
seconds=86400
if [[ $# -eq 2 && $1 == --seconds && $2 =~ ^[1-9][0-9]{0,7}$ ]]; then
  seconds=$2
elif [[ $# -gt 0 ]]; then
  echo "usage: $0 [--seconds N], where N is a whole number" >&2
  exit 2
fi
PATH=$PATH:/usr/sbin

folder=$(mktemp -d)
clients=() service='' broker=''

stop() {
  local pid
  for pid in "$@"; do kill "$pid" 2>/dev/null || true; done
  for pid in "$@"; do wait "$pid" 2>/dev/null || true; done
}

finish() {
  trap '' INT TERM
  stop "${clients[@]}"
  stop ${service:+"$service"}
  stop ${broker:+"$broker"}
  rm -rf "$folder"
}
trap finish EXIT
trap 'exit 0' INT TERM

fail() {
  echo "demo: $1" >&2
  cat "$folder"/*.log >&2
  exit 1
}

# Succeeds once the log $2 has the text $3, and fails if process $1 ends first or takes half a minute.
await() {
  for _ in {1..600}; do
    grep -qs "$3" "$2" && return 0
    kill -0 "$1" 2>/dev/null || return 1
    sleep 0.05
  done
  return 1
}

# Mosquitto cannot choose a free port itself, so ports are tried until it gets one.
for _ in {1..10}; do
  port=$((20000 + RANDOM % 10000))
  sed "s/^listener 1883/listener $port/" deploy/examples/mosquitto.conf >"$folder/mosquitto.conf"
  mosquitto -c "$folder/mosquitto.conf" >"$folder/broker.log" 2>&1 &
  broker=$!
  await "$broker" "$folder/broker.log" ' running' && break
  stop "$broker"
  broker=''
done
[[ $broker ]] || fail "Mosquitto did not start"

# The console gets its usual port, or if that is taken any.
for page in 9464 0; do
  sed -E "s/:1883/:$port/; s/:50051/:0/; s/:9464/:$page/; s|^data_dir.*|data_dir = \"$folder/data\"|" \
    deploy/examples/water.toml >"$folder/tidemill.toml"
  "$tidemill" serve --config "$folder/tidemill.toml" >"$folder/service.log" 2>&1 &
  service=$!
  await "$service" "$folder/service.log" 'serving gRPC' && break
  stop "$service"
done
for text in 'serving gRPC' 'broker .*-out$' 'broker .* as tidemill-[0-9a-f]*$'; do
  await "$service" "$folder/service.log" "$text" || fail "the service did not start"
done
read -r grpc http < <(sed -nE 's/.*serving gRPC on (.*) and HTTP on (.*)/\1 \2/p' "$folder/service.log")

now=$(date +%s)
echo "Twelve made-up water districts hand in their last three weeks."
python3 scripts/demo_fleet.py past "$now" >"$folder/past.jsonl"
"$tidemill" send "$folder/past.jsonl" --config "$folder/tidemill.toml" --server "$grpc" --output /dev/null \
  >"$folder/past.log" 2>&1 || fail "the past could not be sent"

cat <<TEXT
They now report over MQTT at an hour a second, and each reading gets a forecast of the next day.
Soon a main will burst, a pump will fail and a sensor will freeze.

  Watch it at http://$http/

Ctrl-C stops. Meanwhile, try:
  $tidemill devices --server $grpc --order error
  curl http://$http/api/v1/models/water/devices/centre/forecast
  mosquitto_sub -p $port -t tidemill/water/centre

TEXT

mkfifo "$folder/readings" "$folder/incidents"
mosquitto_sub -p "$port" -q 1 -t 'tidemill/incidents/#' >"$folder/incidents" &
clients+=($!)
sed -uE 's/.*"device":"([^"]*)".*"state":"([a-z]*)".*"summary":"([^"]*)".*/\1, \2: \3/' <"$folder/incidents" &
clients+=($!)
python3 scripts/demo_fleet.py live "$now" >"$folder/readings" &
clients+=($!)
mosquitto_pub -p "$port" -q 1 -t water/readings -l <"$folder/readings" &
clients+=($!)
sleep "$seconds" &
clients+=($!)
timer=$!

wait -n -p ended "${clients[@]}" "$service" "$broker" || true
[[ $ended == "$timer" ]] || fail "a part of the demo stopped early"
stop "${clients[@]}"
echo
"$tidemill" status --server "$grpc"
