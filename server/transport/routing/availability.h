#pragma once

#include <string_view>

#include "base/reusable.h"
#include "base/sample.h"
#include "base/schema.h"

namespace tidemill {

// Reads a message on `availability_topic`. It adds a sample if the device is gone or the payload cannot be read. That a
// device is back says nothing about its values, so that adds none.
void ReadAvailability(const Schema& schema, std::string_view device, std::string_view payload, Nanos arrival,
                      Reusable<Sample>& samples);

}  // namespace tidemill
