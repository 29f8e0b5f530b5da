#include "compute/open_backend.h"

#include <dlfcn.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <cmath>
#include <fstream>

#include "base/status.h"
#include "compute/cpu/cpu_backend.h"
#include "tests/compute/backend_pair.h"
#include "tests/compute/cuda/emulated_card.h"

namespace tidemill {
namespace {

using testing::HasSubstr;

// The CPU posing as a GPU, with one mistake.
class WrongBackend : public Backend {
 public:
  struct Mistake {
    const char* noticed_in;
    std::function<void(BackendOptions&)> in_options = [](BackendOptions&) {};
    std::function<void(StepPlan&)> in_plan = [](StepPlan&) {};
  };

  WrongBackend(BackendOptions options, const Mistake& mistake) : in_plan_(mistake.in_plan) {
    mistake.in_options(options);
    inner_ = MakeCpuBackend(options).value();
  }

  std::string name() const override { return "cuda:0"; }
  std::string description() const override { return "wrong"; }
  bool asynchronous() const override { return false; }
  absl::Status Submit(const StepPlan& plan) override {
    StepPlan changed = plan;
    in_plan_(changed);
    return inner_->Submit(changed);
  }
  absl::StatusOr<StepOutput> Collect() override { return inner_->Collect(); }
  absl::Status Snapshot(TrainingState& state) override { return inner_->Snapshot(state); }
  absl::Status Load(const TrainingState& state) override { return inner_->Load(state); }
  absl::Status ReadSlots(int32_t first, std::span<float> states) override { return inner_->ReadSlots(first, states); }
  absl::Status WriteSlots(int32_t first, std::span<const float> states) override {
    return inner_->WriteSlots(first, states);
  }
  absl::Status ReadRows(Table table, std::span<const int32_t> rows, std::span<float> values) override {
    return inner_->ReadRows(table, rows, values);
  }
  absl::Status WriteRows(Table table, std::span<const int32_t> rows, std::span<const float> values) override {
    return inner_->WriteRows(table, rows, values);
  }

 private:
  std::function<void(StepPlan&)> in_plan_;
  std::unique_ptr<Backend> inner_;
};

class Opening : public EmulatedCard {
 protected:
  void ExpectNoGpu(const std::string& cause, const MakeGpu& make_gpu) {
    EXPECT_THAT(Message(OpenBackend("cuda", options, make_gpu).status()), HasSubstr(cause));
    const OpenedBackend opened = OpenBackend("auto", options, make_gpu).value();
    EXPECT_EQ(opened.backend->name(), "cpu");
    EXPECT_THAT(opened.note, HasSubstr(cause));
  }

  MakeGpu emulated = [this](int device) { return MakeEmulated(options, {.device = device}); };
};

TEST_F(Opening, ASoundCardIsTakenAndTheCheckLeavesNoTrace) {
  options.seed = 5;
  for (const auto& [choice, name] : {std::pair{"auto", "cuda:0"}, {"cuda", "cuda:0"}, {"cuda:1", "cuda:1"}}) {
    const OpenedBackend opened = OpenBackend(choice, options, emulated).value();
    EXPECT_TRUE(StateOf(*opened.backend) == InitialState(options.network, 5));
    EXPECT_THAT(SlotsOf(*opened.backend, options.network, 0, 8), testing::Each(0));
    EXPECT_EQ(opened.backend->name(), name);
    EXPECT_EQ(opened.note, "");
  }
}

TEST_F(Opening, WhatItOpensSurvivesItsCard) {
  const OpenedBackend opened = OpenBackend("cuda", options, emulated).value();
  card.calls_until_fault = 0;
  EXPECT_TRUE(StateOf(*opened.backend) == InitialState(options.network, 0));
  EXPECT_EQ(opened.backend->name(), "cpu");
}

TEST_F(Opening, OtherChoicesAndBadOptionsNeverTouchTheCard) {
  for (const char* choice : {"cpu", "reference"}) {
    EXPECT_EQ(OpenBackend(choice, options, emulated).value().backend->name(), choice);
  }
  for (const char* choice : {"gpu", "cuda:", "cuda:-1", "cuda:x", "cuda0", ""}) {
    EXPECT_THAT(Message(OpenBackend(choice, options, emulated).status()), HasSubstr("use auto, cpu, cuda"));
  }
  options.window = 0;
  EXPECT_TRUE(absl::IsInvalidArgument(OpenBackend("cuda", options, emulated).status()));
  EXPECT_EQ(card.calls, 0);
}

TEST_F(Opening, AMissingOrBrokenCardIsNamed) {
  EXPECT_THAT(Message(OpenBackend("cuda:2", options, emulated).status()), HasSubstr("no GPU 2: CUDA finds 2"));
  card.calls_until_fault = 10;
  ExpectNoGpu("injected fault", emulated);
  card.devices = 0;
  ExpectNoGpu("CUDA finds no GPU", emulated);
}

TEST_F(Opening, ACardThatDisagreesWithTheCpuIsRefused) {
  const WrongBackend::Mistake mistakes[] = {
      {.noticed_in = "a prediction", .in_plan = [](StepPlan& plan) { plan.row_features[0] *= 0.9F; }},
      {.noticed_in = "a prediction", .in_plan = [](StepPlan& plan) { plan.row_features[0] = NAN; }},
      {.noticed_in = "a device's state", .in_plan = [](StepPlan& plan) { plan.rows[2].to = 0; }},
      {.noticed_in = "a window's outputs", .in_plan = [](StepPlan& plan) { plan.windows[0].start = kZeroState; }},
      {.noticed_in = "a window's outputs", .in_plan = [](StepPlan& plan) { ++plan.windows[1].length; }},
      {.noticed_in = "the loss", .in_options = [](BackendOptions& wrong) { wrong.network.loss = Loss::kSquared; }},
      {.noticed_in = "Adam's first moment", .in_options = [](BackendOptions& wrong) { wrong.optimizer.clip = 0.1F; }},
      {.noticed_in = "the updated weights", .in_plan = [](StepPlan& plan) { plan.learning_rate *= 1.01F; }},
      {.noticed_in = "the updated weights",
       .in_options = [](BackendOptions& wrong) { wrong.optimizer.weight_decay = 0; }},
      {.noticed_in = "the averaged weights", .in_plan = [](StepPlan& plan) { plan.averaging = 1; }}};
  for (const WrongBackend::Mistake& mistake : mistakes) {
    ExpectNoGpu(std::string("disagrees with the CPU on ") + mistake.noticed_in,
                [&](int) { return std::make_unique<WrongBackend>(options, mistake); });
  }
}

TEST_F(Opening, ACardThatDisagreesOnSequencesIsRefused) {
  UseASequenceNetwork();
  EXPECT_EQ(OpenBackend("auto", options, emulated).value().backend->name(), "cuda:0");
  const WrongBackend::Mistake mistakes[] = {
      {.noticed_in = "a prediction",
       .in_options = [](BackendOptions& wrong) { wrong.network.pooling = Pooling::kMax; }},
      {.noticed_in = "a prediction", .in_plan = [](StepPlan& plan) { plan.row_next[0] = plan.candidates[0]; }},
      {.noticed_in = "the loss", .in_plan = [](StepPlan& plan) { plan.negatives.pop_back(); }},
      {.noticed_in = "the loss", .in_plan = [](StepPlan& plan) { plan.windows[1].weight = 0; }},
      {.noticed_in = "the updated weights", .in_plan = [](StepPlan& plan) { plan.learning_rate *= 1.01F; }}};
  for (const WrongBackend::Mistake& mistake : mistakes) {
    ExpectNoGpu(std::string("disagrees with the CPU on ") + mistake.noticed_in,
                [&](int) { return std::make_unique<WrongBackend>(options, mistake); });
  }

  class MisplacesRows final : public WrongBackend {
    using WrongBackend::WrongBackend;
    absl::Status ReadRows(Table table, std::span<const int32_t> rows, std::span<float> values) override {
      const std::vector<int32_t> reversed(rows.rbegin(), rows.rend());
      return WrongBackend::ReadRows(table, reversed, values);
    }
  };
  ExpectNoGpu("disagrees with the CPU on a row's first moment",
              [&](int) { return std::make_unique<MisplacesRows>(options, WrongBackend::Mistake{}); });
}

TEST_F(Opening, WithoutADriverNothingMoreIsLoaded) {
  if (dlopen("libcuda.so.1", RTLD_LAZY) != nullptr) GTEST_SKIP() << "this machine has a driver";
  EXPECT_THAT(Message(OpenBackend("cuda", options).status()), HasSubstr("no NVIDIA driver"));
  const OpenedBackend opened = OpenBackend("auto", options).value();
  EXPECT_EQ(opened.backend->name(), "cpu");
  EXPECT_THAT(opened.note, HasSubstr("no NVIDIA driver"));
  EXPECT_EQ(dlopen("libcudnn.so.9", RTLD_LAZY | RTLD_NOLOAD), nullptr);
}

TEST_F(Opening, TheModuleIsFoundBesideTheExecutableOrWhereItIsInstalled) {
  const std::filesystem::path root = testing::TempDir() + "tidemill-module-" + std::to_string(getpid());
  EXPECT_THAT(Message(FindCudaModule(root / "bin/tidemill").status()), HasSubstr("build Tidemill where the CUDA"));
  for (const char* folder : {"lib/tidemill", "bin"}) {
    const std::filesystem::path module = root / folder / "libtidemill_cuda.so";
    std::filesystem::create_directories(module.parent_path());
    std::ofstream(module) << "not a library";
    EXPECT_EQ(FindCudaModule(root / "bin/tidemill").value(), module);
    ExpectNoGpu("does not load (" + module.string(), [&](int) { return OpenCudaModule(module, options, {}); });
  }
  std::filesystem::remove_all(root);
  ExpectNoGpu("is not Tidemill's CUDA module", [&](int) { return OpenCudaModule("libm.so.6", options, {}); });
}

}  // namespace
}  // namespace tidemill
