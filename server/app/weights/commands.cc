#include "app/weights/commands.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "app/config/config.h"
#include "app/weights/weights_file.h"
#include "app/weights/word2vec.h"
#include "base/status.h"
#include "formats/text/time_text.h"
#include "store/checkpoint_folder.h"
#include "store/data_dir.h"
#include "store/frames.h"

namespace tidemill {
namespace {

namespace fs = std::filesystem;

// A journal that began at position 1 would pass for all that the model has learnt, should this checkpoint be damaged.
constexpr uint64_t kImportedPosition = 1;
constexpr const char* kUseLoad =
    "To replace the model and keep a way back, add --output FILE, and give that file to `tidemill load`";

void Tell(const std::string& line) { std::fprintf(stderr, "%s\n", line.c_str()); }

absl::Status Explained(const std::string& context, const absl::Status& error) {
  return {error.code(), absl::StrCat(context, ": ", error.message())};
}

absl::StatusOr<LearnerOptions> OptionsOnCpu(const Config& config, const std::string& name) {
  TIDEMILL_ASSIGN_OR_RETURN(ModelConfig model, ChooseModel(config, name));
  model.learner.backend = "cpu";  // a running service may need all of the GPU
  return model.learner;
}

// The file that `output` stands for, if it is one that may be replaced.
absl::StatusOr<Path> ResolveOutput(const Path& output, std::initializer_list<Path> inputs) {
  if (output == "-") {
    return absl::InvalidArgumentError(
        "--output cannot be standard output, since the file is to appear whole or not at all: name a file");
  }
  std::error_code error;
  if (fs::exists(output, error) && !fs::is_regular_file(output, error)) {
    return absl::InvalidArgumentError(absl::StrCat("--output ", output.string(), " is not a plain file"));
  }
  if (std::ranges::any_of(inputs, [&](const Path& input) { return fs::equivalent(input, output, error); })) {
    return absl::InvalidArgumentError(absl::StrCat("--output ", output.string(), " would replace a file that is read"));
  }
  Path path = fs::weakly_canonical(fs::absolute(output, error), error);
  if (path.has_filename() && fs::is_directory(path.parent_path(), error)) return path;
  return absl::InvalidArgumentError(
      absl::StrCat("--output ", output.string(), " is not a file in a folder that exists"));
}

// The file appears whole, or `path` stays as it was.
absl::Status WriteWhole(const Path& path, absl::FunctionRef<absl::Status(ByteSink)> fill) {
  const Path unfinished = Path(path) += absl::StrCat(".", getpid(), kUnfinished);
  TIDEMILL_ASSIGN_OR_RETURN(const File file, File::Open(unfinished, O_WRONLY | O_CREAT | O_EXCL));
  const absl::Cleanup discard = [&] { Discard(unfinished); };
  uint64_t size = 0;
  TIDEMILL_RETURN_IF_ERROR(
      fill([&](std::string_view bytes) { return file.WriteAt(std::exchange(size, size + bytes.size()), bytes); }));
  TIDEMILL_RETURN_IF_ERROR(file.Sync());
  std::error_code error;
  fs::rename(unfinished, path, error);
  TIDEMILL_RETURN_IF_ERROR(FileError("write", path, error));
  return SyncPath(path.parent_path());
}

// It takes no lock and changes nothing, so a service may be running.
absl::StatusOr<Path> NewestCheckpoint(const StoreOptions& store, const std::string& model) {
  const std::vector<Checkpoint> all = CheckpointFolder(Path(store.data_dir) / "models" / model).List();
  if (!all.empty()) return all.back().path;
  return absl::NotFoundError(absl::StrCat("model ", model, " has no checkpoint in ", store.data_dir,
                                          "; write one with `tidemill checkpoint` or `tidemill replay --save`"));
}

// The ids whose rows are no longer those of a new model, and an empty name for each of the others.
absl::StatusOr<std::vector<std::string>> LearntIds(const LearnerOptions& options, const Array<float>& table) {
  TIDEMILL_ASSIGN_OR_RETURN(const std::unique_ptr<Learner> learner, Learner::Create(options));
  TIDEMILL_ASSIGN_OR_RETURN(const NamedWeights untrained, learner->Export());
  const std::span now(table.values), before(untrained.tensors.at("embedding.weight").values);
  const auto width = static_cast<size_t>(table.shape[1]);
  std::vector<std::string> names(table.shape[0]);
  for (size_t id = 0; id < names.size(); ++id) {
    const bool learnt = !std::ranges::equal(now.subspan(id * width, width), before.subspan(id * width, width));
    if (learnt && static_cast<double>(id) != options.padding) names[id] = absl::StrCat(id);
  }
  return names;
}

absl::Status WriteEmbeddings(const LearnerOptions& options, const NamedWeights& weights, ByteSink write) {
  const Array<float>& table = weights.tensors.at("embedding.weight");
  if (options.schema.tokens.empty()) return WriteWord2Vec(table, weights.words, write);
  TIDEMILL_ASSIGN_OR_RETURN(const std::vector<std::string> ids, LearntIds(options, table));
  return WriteWord2Vec(table, ids, write);
}

// What the model blends with its network, and a file of weights therefore lacks. Empty if nothing.
std::string OtherParts(const LearnerOptions& options) {
  if (!options.blend || !options.schema.kind().forecasts()) return BlendsWords(options) ? "a linear model" : "";
  return options.seasons ? "a linear model and the devices' seasons" : "a linear model";
}

struct ImportedModel {
  std::unique_ptr<Learner> learner;
  bool new_head = false;
};

absl::StatusOr<ImportedModel> ImportFile(const Path& path, const LearnerOptions& options) {
  TIDEMILL_ASSIGN_OR_RETURN(NamedWeights weights, ReadWeightsFile(path, options));
  ImportedModel model;
  TIDEMILL_ASSIGN_OR_RETURN(model.learner, Learner::Create(options));
  if (options.schema.kind().answer != AnswerForm::kNextTokens) {  // whose untrained head knows of no word
    TIDEMILL_ASSIGN_OR_RETURN(model.new_head, AddMissingHead(*model.learner, weights));
  }
  TIDEMILL_RETURN_IF_ERROR(model.learner->Import(weights));
  return model;
}

absl::StatusOr<Path> StartInDataDir(const StoreOptions& store, const std::string& model, const CheckpointHeader& header,
                                    Learner& learner) {
  const absl::StatusOr<std::unique_ptr<DataDir>> data_dir = DataDir::Open(store);
  if (absl::IsFailedPrecondition(data_dir.status())) {
    return absl::FailedPreconditionError(
        absl::StrCat("another process is using the data_dir ", store.data_dir, ". ", kUseLoad));
  }
  TIDEMILL_RETURN_IF_ERROR(data_dir.status());
  TIDEMILL_ASSIGN_OR_RETURN(const Path folder, (*data_dir)->FolderOf(model));
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); entry != end(entry); entry.increment(error)) {
    if (entry->path().extension() == kUnfinished) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("model ", model, " already has state in ", folder.string(), ", which is unchanged. ", kUseLoad));
  }
  TIDEMILL_RETURN_IF_ERROR(FileError("read", folder, error));
  TIDEMILL_ASSIGN_OR_RETURN(const Checkpoint written, CheckpointFolder(folder).Write(header, PiecesOf(learner)));
  return written.path;
}

}  // namespace

absl::Status RunExport(const ExportArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const Config config, LoadConfig(args.config));
  TIDEMILL_ASSIGN_OR_RETURN(const LearnerOptions options, OptionsOnCpu(config, args.model));
  const Schema& schema = options.schema;
  const bool embeddings = args.format == "word2vec";
  if (embeddings && !(schema.kind().sequence_network() && (schema.has_tokens() || !schema.categories.empty()))) {
    return absl::InvalidArgumentError(
        absl::StrCat("model ", schema.model,
                     " has no words to write: word2vec is for text, tokens, events or a sequence's categories"));
  }
  Path checkpoint = args.checkpoint;
  if (checkpoint.empty()) {
    TIDEMILL_ASSIGN_OR_RETURN(checkpoint, NewestCheckpoint(config.store, schema.model));
  }
  TIDEMILL_ASSIGN_OR_RETURN(const Path output, ResolveOutput(args.output, {checkpoint, args.config}));

  absl::StatusOr<RestoredModel> model = ReadCheckpoint(checkpoint, options);
  if (!model.ok()) {
    return Explained(absl::StrCat("model ", schema.model, " cannot use ", checkpoint.string()), model.status());
  }
  TIDEMILL_ASSIGN_OR_RETURN(const NamedWeights weights, model->learner->Export());
  model->learner.reset();
  TIDEMILL_RETURN_IF_ERROR(WriteWhole(output, [&](ByteSink write) {
    return embeddings ? WriteEmbeddings(options, weights, write) : WriteWeightsFile(options, weights, write);
  }));

  std::string time;
  AppendTime(model->header.time / kSecond * kSecond, time);
  Tell(absl::StrCat("Wrote ", args.output, " from ", checkpoint.string(), ": ", model->header.samples, " samples and ",
                    model->header.steps, " steps, as of ", time, "."));
  if (const std::string others = OtherParts(options); !embeddings && !others.empty()) {
    Tell(absl::StrCat("It has the network alone. The model's own answers also mix in ", others,
                      ", unless blend = false."));
  }
  return absl::OkStatus();
}

absl::Status RunImport(const ImportArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const Config config, LoadConfig(args.config));
  TIDEMILL_ASSIGN_OR_RETURN(const LearnerOptions options, OptionsOnCpu(config, args.model));
  const std::string& name = options.schema.model;
  const absl::StatusOr<ImportedModel> model = ImportFile(args.file, options);
  if (!model.ok()) return Explained(absl::StrCat("model ", name, " cannot use ", args.file), model.status());

  Learner& learner = *model->learner;
  TIDEMILL_RETURN_IF_ERROR(learner.BeginSnapshot());
  LearnerStats stats;
  learner.ReadStats(stats);
  const CheckpointHeader header = CheckpointHeader::Of(options, stats, kImportedPosition);
  if (args.output.empty()) {
    TIDEMILL_ASSIGN_OR_RETURN(const Path written, StartInDataDir(config.store, name, header, learner));
    Tell(absl::StrCat("Wrote ", written.string(), ", which model ", name, " will start from."));
  } else {
    TIDEMILL_ASSIGN_OR_RETURN(const Path output, ResolveOutput(args.output, {args.file, args.config}));
    TIDEMILL_RETURN_IF_ERROR(WriteCheckpoint(output, header, PiecesOf(learner)));
    Tell(absl::StrCat("Wrote ", args.output, ", a checkpoint of model ", name, " for `tidemill load`."));
  }
  if (model->new_head) Tell("The file has no head, so the layers above the LSTM start untrained.");
  if (const std::string others = OtherParts(options); !others.empty()) {
    Tell(absl::StrCat("The file has the network alone, so the rest of the blend starts empty: ", others, "."));
  }
  return absl::OkStatus();
}

}  // namespace tidemill
