// The long form, in which a record names one series and holds its value.
#pragma once

#include <cstddef>

#include "base/reusable.h"
#include "base/sample.h"

namespace tidemill {

// Adds the values of `part` to `sample`, if both are readable, of one device and time, and do not contradict each
// other. Without a time, an input that comes again, or another id, begins another sample.
bool JoinPart(const Sample& part, Sample& sample);

// Joins the parts of one message, which are those from `first` on, and puts the samples in the order of their times.
void JoinParts(Reusable<Sample>& samples, size_t first);

}  // namespace tidemill
