#!/usr/bin/env bash
# Runs the GPU check from the bundle that holds this file. With --quick, it leaves out compute-sanitizer and PyTorch.
# Logs go to the folder GPU_CHECK_LOGS, or to a new temporary one. PYTHON names the interpreter.
# GPU_CHECK_FLEET holds flags for time_service.py.
set -euo pipefail

if [[ -n $* && $* != --quick ]]; then
  echo "Usage: $0 [--quick]" >&2
  exit 2
fi
quick=${1:-}
bundle=$(cd "$(dirname "$0")" && pwd)
python=${PYTHON:-python3}
failed=0

libraries=$bundle/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
ours() { LD_LIBRARY_PATH=$libraries "$@"; }

# A machine that was set up for PyTorch has cuDNN and cuBLAS only within Python's `nvidia` packages.
installed=$(PATH=$PATH:/sbin:/usr/sbin ldconfig -p 2>/dev/null) || true
if [[ $installed != *libcudnn.so.9* || $installed != *libcublasLt.so* ]]; then
  wheels=$("$python" -c 'import glob, nvidia
print(*(folder for root in nvidia.__path__ for folder in glob.glob(root + "/*/lib")), sep=":")' 2>/dev/null) || true
  libraries+=${wheels:+:$wheels}
fi

if ! card=$(ours "$bundle/bin/card_benchmark" --find-card 2>&1); then
  echo "gpu-check: no usable GPU, so nothing was checked: $card" >&2
  exit 1
fi

logs=${GPU_CHECK_LOGS:-$(mktemp -d -t gpu-check.XXXXXX)}
mkdir -p "$logs"
cells=$logs/cells.tsv # row, column, value
: >"$cells"

# suite ROW ENGINE TESTS [WRAPPER...]
suite() {
  local row=$1 engine=$2 tests=$3 log=$logs/${1// /-}-$2.log status=0 value
  shift 3
  echo "gpu-check: $row, $engine" >&2
  ours timeout 180 "$@" "$bundle/bin/card_suite" "--gtest_filter=*.$tests/$engine" >"$log" 2>&1 || status=$?
  value=$(sed -n 's/^\[  PASSED  \] \([1-9][0-9]*\) test.*/\1 passed/p' "$log")
  if (($# > 0)) && grep -q '^=*.*Device not supported' "$log"; then
    value=unsupported
  elif ((status != 0)) || [[ -z $value ]]; then
    value=FAILED
    ((status != 124)) || value="TIMED OUT"
    failed=1
    tail -n 20 "$log" >&2
  fi
  printf '%s\t%s\t%s\n' "$row" "$engine" "$value" >>"$cells"
}

for engine in fused cudnn; do suite "back-end suite" $engine '*'; done

echo "gpu-check: timing" >&2
ours timeout 300 "$bundle/bin/card_benchmark" >>"$cells" || failed=1

wholes=$logs/wholes.tsv # likewise
: >"$wholes"
if command -v "$python" >/dev/null; then
  echo "gpu-check: timing the service" >&2
  service=$(mktemp -d -t gpu-check-service.XXXXXX)
  trap 'rm -rf "$service"' EXIT
  tar -xzf "$bundle/service.tar.gz" -C "$service"
  ln -s "$bundle/lib/tidemill" "$service/lib/tidemill"
  # By way of a script, since the service's libraries might not suit Python.
  printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' "$service/lib:$libraries" "$service/bin/tidemill" \
    >"$service/start"
  chmod +x "$service/start"
  # shellcheck disable=SC2086 # they are several words
  TIDEMILL=$service/start timeout 900 "$python" "$service/python/time_service.py" cuda cpu ${GPU_CHECK_FLEET:-} \
    >>"$wholes" || failed=1
else
  echo "gpu-check: the service left out, since $python is missing" >&2
fi

if [[ -z $quick ]] && "$python" -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' 2>/dev/null; then
  echo "gpu-check: timing PyTorch" >&2
  timeout 300 "$python" "$bundle/torch_step.py" >>"$cells" || failed=1
else
  echo "gpu-check: PyTorch left out" >&2
fi

PATH+=:/usr/local/cuda/bin
if [[ -z $quick ]] && command -v compute-sanitizer >/dev/null; then
  # Our kernels only. NVIDIA's libraries also make calls that they expect to fail.
  sanitizer=(compute-sanitizer --error-exitcode 1 --report-api-errors no --kernel-name kns=tidemill)
  for engine in fused cudnn; do
    suite memcheck $engine '*MatchesTheReference*' "${sanitizer[@]}" --tool memcheck
    for tool in racecheck synccheck; do suite $tool $engine '*OnBothSides*' "${sanitizer[@]}" --tool $tool; done
  done
else
  echo "gpu-check: compute-sanitizer left out" >&2
fi

echo
echo "Tidemill $(cat "$bundle/VERSION") on ${card%,*}. Times are medians in microseconds. Logs: $logs"
awk -F '\t' '
  function cell(row, column) { return (row, column) in cells ? cells[row, column] : "-" }
  function ratio(row, column, target,    theirs, ours) {
    theirs = cell(row, column) + 0
    ours = cell(row, "fused") + 0
    return theirs && ours ? sprintf("%.2f %s", theirs / ours, theirs >= target * ours ? "met" : "MISSED") : "-"
  }
  !($1 in seen) { seen[$1]; rows[++count] = $1 }
  { cells[$1, $2] = $3 }
  END {
    line = "%-25s %12s %12s %9s %12s %12s %16s %18s\n"
    printf line, "", "fused", "cuDNN/wide", "CPU", "torch eager", "torch graph", "eager/fused (5)", "graph/fused (1.5)"
    for (i = 1; i <= count; i++) {
      row = rows[i]
      printf line, row, cell(row, "fused"), cell(row, "cudnn"), cell(row, "cpu"), cell(row, "eager"),
        cell(row, "graph"), ratio(row, "eager", 5), ratio(row, "graph", 1.5)
    }
  }' "$cells"

echo
awk -F '\t' '
  function aim(row, card, cpu) {
    if (row ~ /^service/) return card >= 2e6 ? "2,000,000: met" : "2,000,000: MISSED"
    if (row ~ /^day ahead/) return card >= 5 * cpu ? "5 times: met" : "5 times: MISSED"
    return "-"
  }
  !($1 in seen) { seen[$1]; rows[++count] = $1 }
  { cells[$1, $2] = $3 }
  END {
    line = "%-25s %12s %12s %9s  %s\n"
    if (count) printf line, "", "card", "CPU", "card/CPU", "aim on an H100 with 16 cores"
    for (i = 1; i <= count; i++) {
      row = rows[i]
      card = cells[row, "cuda"]
      cpu = cells[row, "cpu"]
      both = card + 0 && cpu + 0
      printf line, row, card, cpu, both ? sprintf("%.2f", card / cpu) : "-", both ? aim(row, card + 0, cpu + 0) : "-"
    }
  }' "$wholes"
exit $failed
