#include "app/config/config_model.h"

#include "app/config/config_source.h"
#include "app/config/config_sparkplug.h"
#include "app/config/key_reader.h"
#include "learn/keys/learner_keys.h"

namespace tidemill {

void ReadModel(ConfigTable table, ModelConfig& model) {
  KeyReader reader;
  const auto read = [&](const keys::Key& key) { reader.Read(table, key); };
  keys::VisitSchemaKeys(model.learner.schema, read);
  keys::VisitLearnerKeys(model.learner, [&](const keys::Key& key) {
    read(key);
    if (std::string_view(key.name) == "aggregate") HoldSparkplugInputs(table, model.learner);
  });
  // This asks what is written and not what it comes to, so that resample = "0s" can turn both off.
  if (table.Has("grace") && !table.Has("resample")) table.Refuse("grace", "needs `resample`");

  const ConfigTable batch = table.Table("batch");
  VisitBatchKeys(model.batch, model.learner.schema, [&](const keys::Key& key) { reader.Read(batch, key); });
  if (batch.Has("max_size") && !batch.Has("max_grown_size")) model.batch.max_grown_size = 0;
  ReadFormats(table, reader, model);
  CompleteSparkplugSource(table.Table("source"), model.learner, model.source);
  model.learner.time_zone = model.source.time_zone;
}

}  // namespace tidemill
