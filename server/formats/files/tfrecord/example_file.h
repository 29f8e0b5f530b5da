#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "formats/files/file_reader.h"
#include "formats/files/input_file.h"

namespace tidemill {

// Gives a TFRecord file of tf.train.Example as samples. It is an error if its first records lack a feature that is
// needed. Errors and warnings start with `path`.
absl::StatusOr<std::unique_ptr<FileReader<Sample>>> OpenExampleFile(const std::string& path,
                                                                    std::unique_ptr<InputFile> file,
                                                                    const Schema& schema, const SourceOptions& source,
                                                                    std::shared_ptr<RepeatedHour> hour);

}  // namespace tidemill
