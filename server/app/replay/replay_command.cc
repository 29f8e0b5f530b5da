#include "app/replay/replay_command.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <optional>

#include "app/config/config.h"
#include "app/replay/labels/backtest_labels.h"
#include "app/replay/replay_ahead.h"
#include "app/replay/replay_checks.h"
#include "app/replay/replay_incidents.h"
#include "app/replay/replay_output.h"
#include "app/replay/replay_reader.h"
#include "app/replay/replay_store.h"
#include "app/replay/replay_summary.h"
#include "app/replay/report/replay_report.h"
#include "app/tensorboard.h"
#include "base/limits.h"
#include "base/log.h"
#include "base/status.h"
#include "formats/files/file_reader.h"
#include "formats/files/row_audit.h"
#include "formats/results/result_file.h"
#include "learn/learner.h"

namespace tidemill {
namespace {

constexpr size_t kChunkRows = 1024;       // answered and written together
constexpr size_t kReportChunkRows = 128;  // fewer, since each chunk gives the learning curve a point
constexpr int kShownProblems = 5;         // of rows
constexpr int kReportedEpochs = 100;
constexpr char kNoRowRead[] = "no row could be read";

class Replay {
 public:
  // `store` is null unless the model is to be saved.
  Replay(const ReplayArgs& args, const ModelConfig& model, Learner& learner, ReplayStore* store,
         std::optional<LabelDelay> delay)
      : args_(args),
        model_(model),
        schema_(model.learner.schema),
        learner_(learner),
        store_(store),
        layout_(schema_, model.learner.resample > 0, args.output, args.output_format),
        results_(std::clamp<size_t>(
            kMaxBatchOutputs / std::max<size_t>(1, schema_.predicted_numbers() + model.learner.top_k), 1,
            args.report.empty() ? kChunkRows : kReportChunkRows)),
        origins_(results_.size()),
        labels_(args, model, delay, learner, console_) {}

  absl::Status Run() {
    if (!args_.report.empty()) {
      TIDEMILL_ASSIGN_OR_RETURN(ReportPlan plan, ReportPlan::From(args_, model_));
      report_.emplace(std::move(plan));
    }
    learner_.ReadStats(earlier_);
    TIDEMILL_RETURN_IF_ERROR(ahead_.Read(args_.ahead, model_.files));
    console_.Say(ahead_.TakeWarnings());
    // The rows before a failure still get their results.
    absl::Status status = ReadSamples();
    status.Update(WriteResults());
    // What was misread is not to be saved.
    TIDEMILL_RETURN_IF_ERROR(misread_);
    if (!status.ok()) return SaveUnfinished(status);
    if (!begun_) TIDEMILL_RETURN_IF_ERROR(Begin());
    if (resumed_) {
      return absl::FailedPreconditionError(absl::StrCat("the replay that was stopped had read ", resumed_->rows,
                                                        " rows, and these files have only ", bookmark_.rows));
    }
    TIDEMILL_RETURN_IF_ERROR(output_.Close());
    TIDEMILL_RETURN_IF_ERROR(incidents_.Close());
    TIDEMILL_RETURN_IF_ERROR(labels_.ApplyRest());
    TIDEMILL_RETURN_IF_ERROR(Audit());

    // The summary scores the samples that still wait for labels, but in the saved model they go on waiting.
    const absl::StatusOr<std::string> saved = SaveFinished();
    TIDEMILL_RETURN_IF_ERROR(learner_.SetTraining(false));
    TIDEMILL_RETURN_IF_ERROR(EndEpoch());
    console_.Say(summary_ + saved.value_or(""));
    if (!saved.ok() || !report_) return saved.status();
    report_->SetFailures(labels_.ReportSection(report_->zone()));
    return report_->Write(args_.report, args_.files, epoch_lines_ + summary_);
  }

 private:
  // What a result does not say of its row.
  struct Origin {
    double label = kMissing;  // its first number
    size_t file = 0;
    uint64_t number = 0;  // in the file, if that is to be its id
  };

  // With the counts of this run alone.
  const LearnerStats& ReadStats() {
    learner_.ReadStats(stats_);
    std::ranges::transform(stats_.samples, earlier_.samples, stats_.samples.begin(), std::minus());
    std::ranges::transform(stats_.labels, earlier_.labels, stats_.labels.begin(), std::minus());
    stats_.missing_values -= earlier_.missing_values;
    stats_.alerts -= earlier_.alerts;
    return stats_;
  }

  // Only once the first row has been read: that tells whether this is a stopped replay again, and a file that cannot be
  // read leaves earlier results alone.
  absl::Status Begin() {
    begun_ = true;
    if (store_ != nullptr) resumed_ = store_->bookmark();
    if (resumed_ && resumed_->first_row != bookmark_.first_row) {
      console_.Say(
          absl::StrCat("A replay was stopped after row ", resumed_->rows,
                       ", but this one differs in its first row, in --sort, or in a shuffle's buffer, seed or file "
                       "sizes. It starts from the beginning, and may learn those rows again.\n"));
      resumed_.reset();
    }
    carried_on_ = resumed_.has_value();
    if (carried_on_) ahead_.Restart();
    TIDEMILL_RETURN_IF_ERROR(labels_.Begin(resumed_));
    if (!args_.tensorboard.empty()) {
      TIDEMILL_ASSIGN_OR_RETURN(curves_, TensorBoardCurves::Create(args_.tensorboard, schema_.model));
    }
    if (resumed_)
      console_.Say(absl::StrCat("Going on after row ", resumed_->rows, ", where this replay was stopped.\n"));
    TIDEMILL_RETURN_IF_ERROR(output_.Open(resumed_ ? resumed_->output : WrittenFile(), layout_.Header()));
    return incidents_.Open(resumed_);
  }

  // At the end of an epoch, with every row answered. The first one's verdict holds for all.
  absl::Status Audit() {
    if (epoch_ > 0) return absl::OkStatus();
    misread_ = audit_.Verdict(ReadStats().samples[static_cast<size_t>(Outcome::kLate)], numbers_);
    if (misread_.ok()) console_.Say(audit_.Warnings());
    return misread_;
  }

  // Whether the row just counted was learnt by the replay that was stopped.
  absl::StatusOr<bool> PassOver() {
    if (!resumed_) return false;
    if (bookmark_.rows < resumed_->rows) return true;
    if (bookmark_.all_rows != resumed_->all_rows) {
      if (args_.shuffle > 0) {
        return absl::FailedPreconditionError(
            "the files have changed since, so the shuffle no longer tells which rows were learnt. To start from the "
            "beginning, give --shuffle another size");
      }
      console_.Say("The rows before that have changed since. They are not learnt again.\n");
    }
    resumed_.reset();
    return true;
  }

  // Requires that every row has its result written.
  absl::Status SaveProgress() {
    unsaved_ = false;
    labels_.Mark(bookmark_);
    TIDEMILL_RETURN_IF_ERROR(output_.Mark(bookmark_.output));
    TIDEMILL_RETURN_IF_ERROR(incidents_.Mark(bookmark_));
    return store_->Save(&bookmark_).status();
  }

  absl::Status SaveUnfinished(const absl::Status& why) {
    const bool failed = output_.failed() || incidents_.failed() || learner_.failed();
    if (store_ == nullptr || written_rows_ == rejected_rows_ || failed) return why;
    TIDEMILL_RETURN_IF_ERROR(SaveProgress());
    const char* const next = args_.shuffle == 0 || absl::IsCancelled(why)
                                 ? ", and the same command goes on from there"
                                 : " of the shuffle. If a repair changes a file's size, the order changes too, and "
                                   "the next replay starts from the beginning";
    return {why.code(), absl::StrCat(why.message(), ". The model is saved up to row ", bookmark_.rows, next)};
  }

  // Returns a line on where, if anywhere. It is an error if there is nothing new to save.
  absl::StatusOr<std::string> SaveFinished() {
    TIDEMILL_RETURN_IF_ERROR(learner_.Drain());
    const auto count = [&](Outcome outcome) { return ReadStats().samples[static_cast<size_t>(outcome)]; };
    if (count(Outcome::kAccepted) == 0 && !carried_on_) {
      const bool known = count(Outcome::kDuplicate) + count(Outcome::kLate) > 0;
      return absl::FailedPreconditionError(known                ? "the stored model has had these rows, or later ones"
                                           : rejected_rows_ > 0 ? kNoRowRead
                                                                : "there are no rows in the files");
    }
    if (store_ == nullptr) return "";
    TIDEMILL_ASSIGN_OR_RETURN(const Checkpoint saved, store_->Save(nullptr));
    return absl::StrCat("Saved as ", saved.path.string(), "\n");
  }

  absl::Status ReadSamples() {
    const ReplayOrder order{.files = args_.files,
                            .epochs = args_.epochs,
                            .shuffle = static_cast<size_t>(args_.shuffle),
                            .seed = model_.learner.training.seed,
                            .sort = args_.sort};
    bookmark_.all_rows = ShuffleFingerprint(order);
    TIDEMILL_ASSIGN_OR_RETURN(const auto reader, ReplayReader::Start(schema_, model_.files, order));
    const bool piped = std::ranges::any_of(args_.files, IsPipe);
    while (!reader->ended()) {
      const absl::StatusOr<ReplayRow*> row = reader->Next();
      if (fed_ == 0 || reader->ended()) {
        for (const std::string& warning : reader->TakeWarnings()) console_.Say(warning + "\n");
      }
      TIDEMILL_RETURN_IF_ERROR(row.status());
      if (reader->ended() || (*row != nullptr && (*row)->epoch != epoch_)) numbers_ = reader->CheckNumbers();
      if (store_ != nullptr && ReplayStore::interrupted()) return absl::CancelledError("interrupted");
      if (*row != nullptr) TIDEMILL_RETURN_IF_ERROR(Take(**row));
      if (*row == nullptr && piped) TIDEMILL_RETURN_IF_ERROR(WriteResults());  // it may stay quiet for long
      if (fed_ == 0 && unsaved_ && store_ != nullptr && store_->due()) TIDEMILL_RETURN_IF_ERROR(SaveProgress());
      if (*row != nullptr && console_.progress_due())
        console_.Progress(ProgressLine(schema_, ReadStats(), (*row)->done));
    }
    return absl::OkStatus();
  }

  absl::Status Take(ReplayRow& row) {
    Sample& sample = row.sample;
    if (row.epoch != epoch_ && !resumed_) TIDEMILL_RETURN_IF_ERROR(TurnEpoch());
    epoch_ = row.epoch;
    if (epoch_ == 0) {
      audit_.Observe(sample);
      misread_ = audit_.CheckSeries(/*ended=*/false);
      TIDEMILL_RETURN_IF_ERROR(misread_);
    }
    if (store_ != nullptr) {
      bookmark_.Count(sample);
      if (args_.epochs > 1 && sample.problem.empty() && !all_devices()) devices_.insert(sample.device);
    }
    if (!begun_) TIDEMILL_RETURN_IF_ERROR(Begin());
    TIDEMILL_ASSIGN_OR_RETURN(const bool learnt, PassOver());
    if (learnt) return absl::OkStatus();

    origins_[fed_] = {sample.label.empty() ? kMissing : sample.label[0], row.file,
                      args_.shuffle > 0 && sample.id.empty() ? row.number : 0};
    Result& result = results_[fed_++];
    ++fed_ever_;
    unsaved_ = true;
    TIDEMILL_RETURN_IF_ERROR(Feed(sample, result));
    if (result.outcome == Outcome::kRejected && epoch_ == 0 && rejected_rows_++ < kShownProblems) {
      const bool mixed = args_.sort && args_.files.size() > 1;  // the reason then names the file
      console_.Say(
          absl::StrCat("A row", mixed ? "" : " of " + args_.files[row.file], " is rejected: ", result.reason, "\n"));
    }
    TIDEMILL_RETURN_IF_ERROR(TallyAnswers());
    return fed_ < results_.size() ? absl::OkStatus() : WriteResults();
  }

  absl::Status EndEpoch() {
    TIDEMILL_RETURN_IF_ERROR(labels_.EndWaits());
    TIDEMILL_RETURN_IF_ERROR(learner_.Drain());
    const Nanos now = SteadyTime(), elapsed = now - std::exchange(epoch_began_, now);
    const ResultTally tally = std::exchange(epoch_tally_, {});
    ReadStats();
    if (epoch_ == 0) {
      console_.Say(ahead_.TakeWarnings() + ahead_.Mismatches());
      summary_ = (args_.epochs > 1 ? "The first epoch, in which each row was predicted before it was learnt:\n" : "") +
                 Summary(schema_, stats_, elapsed) + incidents_.Summary() + labels_.Summary();
    }
    if (args_.epochs == 1 || tally.rows() == 0) return absl::OkStatus();
    const std::string line = EpochLine(schema_, epoch_, args_.epochs, tally, stats_.recent, elapsed);
    console_.Say(line);
    if (epoch_ < kReportedEpochs) epoch_lines_ += line;
    if (!curves_ || tally.accepted() == 0) return absl::OkStatus();
    return curves_->AddEpoch(stats_, tally.loss(), tally.accuracy());
  }

  // Devices start afresh, or their rows would now be duplicates, or late. A stored model's other devices stay.
  absl::Status TurnEpoch() {
    TIDEMILL_RETURN_IF_ERROR(WriteResults());
    if (rejected_rows_ == written_rows_ && !carried_on_) return absl::FailedPreconditionError(kNoRowRead);
    TIDEMILL_RETURN_IF_ERROR(Audit());
    TIDEMILL_RETURN_IF_ERROR(labels_.ApplyRest());
    TIDEMILL_RETURN_IF_ERROR(EndEpoch());
    const auto replayed = [&](const std::string& device) { return all_devices() || devices_.contains(device); };
    TIDEMILL_RETURN_IF_ERROR(learner_.ForgetDevices(replayed).status());
    ++epoch_;
    ahead_.Restart();
    labels_.BeginEpoch(epoch_);
    return absl::OkStatus();
  }

  bool all_devices() const { return store_ == nullptr || std::ssize(devices_) > model_.learner.max_devices; }

  // Counts the results that have become whole, and gives TensorBoard a point after an update.
  absl::Status TallyAnswers() {
    const size_t whole = fed_ - (fed_ever_ - learner_.answered());
    if (whole == tallied_) return absl::OkStatus();
    for (; tallied_ < whole; ++tallied_) {
      for (ResultTally* tally : {&epoch_tally_, &batch_tally_})
        tally->Add(results_[tallied_], origins_[tallied_].label);
    }
    if (!curves_ || !curves_->due(ReadStats())) return absl::OkStatus();
    return curves_->Add(stats_, std::exchange(batch_tally_, {}).loss());
  }

  absl::Status Feed(Sample& sample, Result& result) {
    result.Clear();
    absl::Status status = args_.ahead.empty() ? absl::OkStatus() : ahead_.BeforeSample(sample);
    if (status.ok()) status = labels_.Feed(sample, result, epoch_);
    if (report_ && epoch_ == 0) report_->Expect(labels_.truth());
    return status;
  }

  // Only the first epoch's are written, since later ones are of samples already learnt.
  absl::Status WriteResults() {
    if (fed_ == 0) return absl::OkStatus();
    TIDEMILL_RETURN_IF_ERROR(learner_.Drain());
    absl::Status status = TallyAnswers();
    const size_t count = std::exchange(fed_, 0);
    tallied_ = 0;
    written_rows_ += count;
    if (epoch_ > 0) {
      incidents_.Discard();
      return status;
    }
    text_.clear();
    for (size_t i = 0; i < count; ++i) {
      if (origins_[i].number > 0) results_[i].id = absl::StrCat("#", origins_[i].file + 1, ":", origins_[i].number);
      if (!output_.discards()) layout_.Append(results_[i], text_);
      if (report_) report_->Add(results_[i]);
    }
    if (report_) report_->Score(ReadStats());
    status.Update(output_.Write(text_));
    status.Update(incidents_.Write());
    labels_.AddIncidents(incidents_.records());
    return status;
  }

  const ReplayArgs& args_;
  const ModelConfig& model_;
  const Schema& schema_;
  Learner& learner_;
  ReplayStore* const store_;
  const ResultFile layout_;
  std::optional<ReplayReport> report_;
  AheadSchedule ahead_{schema_, learner_};
  RowAudit audit_{schema_, model_.files};
  absl::Status misread_;  // as the audit has it
  absl::Status numbers_;  // as ReplayReader::CheckNumbers, at the end of an epoch

  std::vector<Result> results_;  // the first fed_ are yet to be written
  std::vector<Origin> origins_;
  size_t fed_ = 0, tallied_ = 0;
  uint64_t fed_ever_ = learner_.answered();
  std::string text_;

  int epoch_ = 0;
  Nanos epoch_began_ = SteadyTime();
  absl::flat_hash_set<std::string> devices_;  // that the files have, unless all_devices()
  ResultTally epoch_tally_, batch_tally_;
  std::optional<TensorBoardCurves> curves_;
  std::string epoch_lines_, summary_;

  Console console_;
  ReplayOutput output_{args_.output, console_};
  ReplayIncidents incidents_{args_.incidents, schema_.model, learner_, console_};
  BacktestLabels labels_;
  bool begun_ = false, unsaved_ = false, carried_on_ = false;
  Bookmark bookmark_;
  std::optional<Bookmark> resumed_;  // until its row has been reached
  LearnerStats earlier_, stats_;
  uint64_t written_rows_ = 0, rejected_rows_ = 0;
};

}  // namespace

absl::Status RunReplay(const ReplayArgs& args) {
  if (args.files.empty()) return absl::InvalidArgumentError("name at least one file");
  TIDEMILL_ASSIGN_OR_RETURN(const Config config, LoadConfig(args.config));
  TIDEMILL_ASSIGN_OR_RETURN(const ModelConfig model, ChooseModel(config, args.model));
  TIDEMILL_RETURN_IF_ERROR(CheckReplay(args, model));
  std::optional<LabelDelay> delay;
  if (!args.label_delay.empty()) {
    TIDEMILL_ASSIGN_OR_RETURN(delay, LabelDelay::Parse(args.label_delay));
    if (delay->time > 0 && model.files.time.empty()) {
      return absl::InvalidArgumentError(
          "the rows have no times for --label-delay to go by: set the source's `time`, or give a number of samples");
    }
  }
  if (args.save) {
    TIDEMILL_ASSIGN_OR_RETURN(const std::unique_ptr<ReplayStore> store, ReplayStore::Open(config.store, model.learner));
    return Replay(args, model, store->learner(), store.get(), delay).Run();
  }
  TIDEMILL_ASSIGN_OR_RETURN(const std::unique_ptr<Learner> learner, Learner::Create(model.learner));
  return Replay(args, model, *learner, nullptr, delay).Run();
}

}  // namespace tidemill
