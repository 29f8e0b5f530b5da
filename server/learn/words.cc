#include "learn/words.h"

#include <array>
#include <climits>
#include <clocale>
#include <cwchar>
#include <cwctype>

#include "base/limits.h"

namespace tidemill {

void ForEachWord(std::string_view text, absl::FunctionRef<void(std::string_view)> take) {
  static const auto unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  std::array<char, kMaxNameBytes> word;
  size_t size = 0;
  const auto end_word = [&] {
    while (size > 0 && word[size - 1] == '\'') --size;
    if (size > 0) take({word.data(), size});
    size = 0;
  };

  const auto before = uselocale(unicode);
  for (std::mbstate_t state{}; !text.empty();) {
    wchar_t letter = 0;
    const size_t bytes = std::mbrtowc(&letter, text.data(), text.size(), &state);
    text.remove_prefix(bytes == 0 || bytes > text.size() ? 1 : bytes);
    if (letter == L'\u2019') letter = L'\'';
    const bool accent = letter >= 0x300 && letter < 0x370;  // apart from its letter
    if (std::iswalnum(letter) == 0 && letter != L'_' && !((letter == L'\'' || accent) && size > 0)) {
      end_word();
    } else if (size + MB_LEN_MAX <= word.size()) {
      size += std::wcrtomb(&word[size], static_cast<wchar_t>(std::towlower(letter)), &state);
    }
  }
  uselocale(before);
  end_word();
}

}  // namespace tidemill
