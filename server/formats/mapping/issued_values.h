#pragma once

#include "base/sample.h"

namespace tidemill {

// A row of values known ahead, as a file or a message states it.
struct IssuedValues : KnownValues {
  Nanos issued = kNoTime;  // when it became known, if it says

  void Clear() { *this = {}; }
};

}  // namespace tidemill
