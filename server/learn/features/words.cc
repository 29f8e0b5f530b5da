#include "learn/features/words.h"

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
  const std::wctype_t combining = std::wctype("combining");
  for (std::mbstate_t state{}; !text.empty();) {
    wchar_t letter = 0;
    const size_t bytes = std::mbrtowc(&letter, text.data(), text.size(), &state);
    text.remove_prefix(bytes == 0 || bytes > text.size() ? 1 : bytes);
    if (letter == L'\u2019') letter = L'\'';
    const bool emoji = (letter >= 0x2600 && letter < 0x27c0) || (letter >= 0x1f300 && letter < 0x1fb00);
    const bool joins = size > 0 && (letter == L'\'' || std::iswctype(letter, combining) != 0);
    const bool in_word = std::iswalnum(letter) != 0 || letter == L'_' || joins;
    if (!in_word) end_word();
    if ((in_word || emoji) && size + MB_LEN_MAX <= word.size()) {
      size += std::wcrtomb(&word[size], static_cast<wchar_t>(std::towlower(letter)), &state);
    }
    if (emoji) end_word();
  }
  uselocale(before);
  end_word();
}

}  // namespace tidemill
