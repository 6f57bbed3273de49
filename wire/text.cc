#include "wire/text.h"

#include <algorithm>
#include <cstdio>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "utf8_validity.h"

namespace muster::wire {

std::string Printable(std::string_view text, size_t limit) {
  std::string_view rest = text.substr(0, limit);
  std::string line;
  while (!rest.empty()) {
    const size_t valid = utf8_range::SpanStructurallyValid(rest);
    const size_t end = std::min(valid + 1, rest.size());
    for (size_t i = 0; i < end; ++i) {
      const auto byte = static_cast<unsigned char>(rest[i]);
      if (byte < ' ' || byte == 0x7f || i == valid) {
        absl::StrAppendFormat(&line, "\\x%02x", byte);
      } else {
        line.push_back(rest[i]);
      }
    }
    rest.remove_prefix(end);
  }
  if (text.size() > limit) line += "...";
  return line;
}

std::string Quote(std::string_view text) {
  constexpr size_t kLongest = 256;
  return absl::StrCat("\"", Printable(text, kLongest), "\"");
}

std::string FormatRanks(const std::vector<int>& ranks) {
  constexpr int kMostRanges = 12;
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  size_t first = 0;
  for (int ranges = 0; first < ranks.size(); ++ranges) {
    if (ranges == kMostRanges) {
      return absl::StrCat(text, " and ", ranks.size() - first, " more");
    }
    size_t last = first;
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) {
      ++last;
    }
    absl::StrAppend(&text, ranges == 0 ? "" : ", ", ranks[first]);
    if (last > first) absl::StrAppend(&text, "-", ranks[last]);
    first = last + 1;
  }
  return text;
}

std::string FormatList(const std::vector<std::string>& items, size_t total,
                       std::string_view separator, size_t most) {
  const size_t shown = std::min(items.size(), most);
  std::string text =
      absl::StrJoin(items.data(), items.data() + shown, separator);
  if (total > shown) absl::StrAppend(&text, " and ", total - shown, " more");
  return text;
}

std::string FormatBytes(size_t bytes) {
  for (const auto& [shift, unit] :
       {std::pair{30, " GiB"}, {20, " MiB"}, {10, " KiB"}}) {
    if (bytes != 0 && bytes >> shift << shift == bytes) {
      return absl::StrCat(bytes >> shift, unit);
    }
  }
  return absl::StrCat(bytes, " bytes");
}

std::string FormatDuration(absl::Duration duration) {
  if (duration < absl::Seconds(1)) {
    return absl::StrCat(absl::ToInt64Milliseconds(duration), " ms");
  }
  if (duration < absl::Minutes(2)) {
    return absl::StrFormat("%.3g s", absl::ToDoubleSeconds(duration));
  }
  return absl::StrCat(absl::ToInt64Minutes(duration), " min");
}

void Log(std::string_view line) {
  const std::string text = absl::StrCat("muster: ", line, "\n");
  std::fwrite(text.data(), 1, text.size(), stderr);
}

}  // namespace muster::wire
