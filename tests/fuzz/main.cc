// One libFuzzer program for all targets. Its first argument is a corpus folder, whose name chooses the target. With no
// argument it lists them.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>

#include "tests/fuzz/targets.h"

namespace tidemill::fuzz {
namespace {

Target chosen;

}  // namespace

std::string AsFile(std::string_view bytes) {
  static const int file = memfd_create("input", 0);
  Expect(ftruncate(file, 0) == 0 && pwrite(file, bytes.data(), bytes.size(), 0) == std::ssize(bytes));
  return "/proc/self/fd/" + std::to_string(file);
}

// NOLINTNEXTLINE(readability-non-const-parameter): libFuzzer's signature.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  std::vector<Target> targets = FormatTargets();
  std::ranges::move(ApiTargets(), std::back_inserter(targets));
  std::ranges::move(InitTargets(), std::back_inserter(targets));
  std::ranges::move(SparkplugTargets(), std::back_inserter(targets));
  std::ranges::move(StorageTargets(), std::back_inserter(targets));
  std::ranges::move(TfRecordTargets(), std::back_inserter(targets));
  std::ranges::move(WeightsTargets(), std::back_inserter(targets));
  std::ranges::move(WireTargets(), std::back_inserter(targets));
  if (*argc < 2) {
    for (const Target& target : targets) std::puts(target.name.c_str());
    std::exit(0);
  }
  const std::filesystem::path corpus = (*argv)[1];
  const auto found = std::ranges::find(targets, corpus.filename().string(), &Target::name);
  if (found == targets.end()) {
    std::fprintf(stderr, "There is no target %s. Run this with no argument for the list.\n", corpus.filename().c_str());
    std::exit(2);
  }
  chosen = *found;
  std::filesystem::create_directories(corpus);
  for (size_t i = 0; i < chosen.seeds.size(); ++i) {
    std::ofstream(corpus / ("seed-" + std::to_string(i)), std::ios::binary) << chosen.seeds[i];
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  chosen.run({reinterpret_cast<const char*>(data), size});
  return 0;
}

}  // namespace tidemill::fuzz
