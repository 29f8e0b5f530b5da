# Writes the source of PretrainedWeights(), at the path in `pretrained_source`, from pretrained.bin: the numbers of
# MixerWeights as little-endian floats.

set(weights ${CMAKE_CURRENT_LIST_DIR}/pretrained.bin)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${weights})
file(READ ${weights} digits HEX)
string(REGEX REPLACE "(..)(..)(..)(..)" "0x\\4\\3\\2\\1," words "${digits}")

set(pretrained_source ${CMAKE_CURRENT_BINARY_DIR}/pretrained.cc)
file(CONFIGURE OUTPUT ${pretrained_source} @ONLY CONTENT [[
#include <bit>

#include "learn/seasons/fleet_mixer.h"

const tidemill::MixerWeights& tidemill::seasons::PretrainedWeights() {
  static constexpr uint32_t kWords[] = {@words@};
  static constexpr MixerWeights kWeights = std::bit_cast<MixerWeights>(kWords);
  return kWeights;
}
]])
