#pragma once

#include <cstddef>

namespace tidemill {

// What a broker made of messages that were published at QoS 1.
struct Acknowledged {
  // Of the first that it did not take.
  enum class Next {
    kUnanswered,  // or there is none
    kDenied,      // it may take it once its rules or its state change
    kImpossible,  // it never will, as with one that is too large
  };

  size_t taken = 0;  // of the first
  Next next = Next::kUnanswered;
};

}  // namespace tidemill
