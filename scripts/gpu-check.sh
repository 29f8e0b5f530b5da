#!/usr/bin/env bash
# Builds the GPU check's bundle in dist/gpu-check and runs it. See docs/how-to/gpu.md.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly build=build-gpu bundle=dist/gpu-check limit_mib=40

usage() {
  cat <<USAGE
Usage: ./dev gpu-check [--build-only | --quick]

Tests the CUDA back end on this machine's GPU, and times it and the whole service beside the CPU.
  --build-only  stop after making $bundle, to copy it to a machine with a card
  --quick       leave out compute-sanitizer and PyTorch
USAGE
}

case "$*" in
  "" | --build-only | --quick) ;;
  -h | --help) usage && exit 0 ;;
  *) usage >&2 && exit 2 ;;
esac

can_build() {
  mkdir -p "$build"
  cmake -S . -B "$build" -G Ninja -DTIDEMILL_SERVICE=ON >"$build/configure.log" 2>&1 &&
    grep -q '^-- CUDA back end:' "$build/configure.log"
}

# With every library but the C and C++ runtimes, and packed to keep the bundle small.
pack_service() {
  local folder=$build/service
  rm -rf "$folder"
  install -D -s -t "$folder/bin" "$build/tidemill"
  install -D -t "$folder/python" tests/compute/cuda/bundle/time_service.py tests/bench/running.py
  mkdir "$folder/lib"
  ldd "$folder/bin/tidemill" | awk '$3 ~ /^\// && $1 !~ /^lib(c|m|resolv|stdc\+\+|gcc_s)\.so/ { print $3 }' |
    xargs cp -L -t "$folder/lib"
  tar -czf "$bundle/service.tar.gz" -C "$folder" bin lib python
}

make_bundle() {
  cmake --build "$build" --target tidemill tidemill_cuda card_suite card_benchmark
  rm -rf "$bundle"
  install -D -s -t "$bundle/bin" "$build"/tests/compute/cuda/{card_suite,card_benchmark}
  install -D -s -t "$bundle/lib/tidemill" "$build/libtidemill_cuda.so"
  install -t "$bundle" tests/compute/cuda/bundle/{run.sh,torch_step.py}
  cp LICENSE "$bundle"
  pack_service
  # Abseil and Highway travel too: their sonames change with each release, so another distribution's would not do.
  ldd "$bundle"/bin/* "$bundle"/lib/tidemill/* | awk '$1 ~ /^lib(absl|hwy)/ { print $3 }' | sort -u |
    xargs -r cp -L -t "$bundle/lib"
  git describe --always --dirty >"$bundle/VERSION" 2>/dev/null || echo unknown >"$bundle/VERSION"

  local mib
  mib=$(du -sm --apparent-size "$bundle" | cut -f1)
  if ((mib >= limit_mib)); then
    echo "gpu-check: $bundle takes $mib MiB, and must stay under $limit_mib" >&2
    exit 1
  fi
  echo "gpu-check: made $bundle ($mib MiB); copy that folder to any machine with a card and start its run.sh"
}

if can_build; then
  make_bundle
elif [[ -e $bundle/run.sh && $* != --build-only ]]; then
  echo "gpu-check: cannot build here (see $build/configure.log), so running the existing $bundle"
else
  tail -n 15 "$build/configure.log" >&2
  echo "gpu-check: cannot build here. It takes the packages of ./dev build, the CUDA toolkit and cuDNN 9." >&2
  exit 1
fi
[[ $* == --build-only ]] || exec bash "$bundle/run.sh" "$@"
