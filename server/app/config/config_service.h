#pragma once

#include <string_view>

#include "app/config/config.h"
#include "app/config/config_file.h"

namespace tidemill {

// Reads [server], [tokens], [mqtt] and [cluster].
void ReadService(ConfigTable& root, Config& config);

// The keys PREFIXfile and PREFIXenv.
void ReadSecret(ConfigTable& table, const std::string& prefix, Secret& secret);
// The keys `certificate` and `key`.
void ReadCertificate(ConfigTable& table, TlsFiles& files);

// Whether `text` is one or more ASCII letters, digits and characters of `punctuation`.
bool IsMadeOf(std::string_view text, std::string_view punctuation);

}  // namespace tidemill
