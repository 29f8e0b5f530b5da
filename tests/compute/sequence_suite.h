#pragma once

#include "tests/compute/backend_suite.h"

namespace tidemill {

// What every back end must do with sequence networks. Link tidemill_sequence_suite and instantiate it as BackendSuite.
class SequenceSuite : public testing::TestWithParam<BackendFactory> {};

}  // namespace tidemill
