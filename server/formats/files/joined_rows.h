#pragma once

#include <memory>

#include "formats/files/file_reader.h"

namespace tidemill {

// Makes samples of the rows of a long file, in the order of their first rows. A sample is whole once its device goes on
// to another time, or once 64 MiB of later ones wait behind it.
std::unique_ptr<FileReader<Sample>> JoinRows(std::unique_ptr<FileReader<Sample>> parts);

}  // namespace tidemill
