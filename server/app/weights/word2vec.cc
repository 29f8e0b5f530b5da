#include "app/weights/word2vec.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/status.h"

namespace tidemill {
namespace {

constexpr size_t kBytesAtOnce = size_t{1} << 20;

// The white space of Unicode beyond ASCII, at which many readers split a line.
constexpr auto kWideSpaces = std::to_array<std::string_view>(
    {"\u0085", "\u00a0", "\u1680", "\u2000", "\u2001", "\u2002", "\u2003", "\u2004", "\u2005", "\u2006", "\u2007",
     "\u2008", "\u2009", "\u200a", "\u2028", "\u2029", "\u202f", "\u205f", "\u3000"});

// How many bytes at the start of `text` must be encoded.
size_t UnsafeBytes(std::string_view text) {
  const auto first = static_cast<unsigned char>(text[0]);
  if (first < 0x80) return first <= ' ' || first == '%' || first == 0x7F ? 1 : 0;
  const auto* const space =
      std::ranges::find_if(kWideSpaces, [&](std::string_view each) { return text.starts_with(each); });
  return space == kWideSpaces.end() ? 0 : space->size();
}

void AppendName(std::string_view name, std::string& out) {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  while (!name.empty()) {
    const size_t unsafe = UnsafeBytes(name);
    if (unsafe == 0) out += name[0];
    for (const unsigned char byte : name.substr(0, unsafe)) out += {'%', kDigits[byte / 16], kDigits[byte % 16]};
    name.remove_prefix(std::max<size_t>(unsafe, 1));
  }
}

}  // namespace

absl::Status WriteWord2Vec(const Array<float>& table, std::span<const std::string> names, ByteSink write) {
  const auto width = static_cast<size_t>(table.shape[1]);
  const auto rows = std::ssize(names) - std::ranges::count(names, std::string());
  std::string text = std::to_string(rows) + " " + std::to_string(width) + "\n";
  for (size_t row = 0; row < names.size(); ++row) {
    if (names[row].empty()) continue;
    AppendName(names[row], text);
    for (const float value : std::span(table.values).subspan(row * width, width)) {
      std::array<char, 32> digits{' '};
      text.append(digits.data(), std::to_chars(&digits[1], digits.end(), value).ptr);
    }
    text += '\n';
    if (text.size() < kBytesAtOnce) continue;
    TIDEMILL_RETURN_IF_ERROR(write(text));
    text.clear();
  }
  return write(text);
}

}  // namespace tidemill
