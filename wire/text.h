// Wording that errors and logs share. All thread-safe.
#ifndef MUSTER_WIRE_TEXT_H_
#define MUSTER_WIRE_TEXT_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"

namespace muster::wire {

// Begins the words for an outage, before the address.
inline constexpr std::string_view kCannotReach =
    "cannot reach the coordinator at ";

// `text` as one line of valid UTF-8: control characters and invalid bytes
// become \xNN. What lies past `limit` bytes becomes "...".
std::string Printable(std::string_view text,
                      size_t limit = std::string_view::npos);

// Printable, short, and in double quotes.
std::string Quote(std::string_view text);

// "rank 3" or "ranks 0-2, 5", abridged after a few ranges. `ranks` must ascend.
std::string FormatRanks(const std::vector<int>& ranks);

// "a, b, c and 4 more", with at most `most` of `total` items.
std::string FormatList(const std::vector<std::string>& items, size_t total,
                       std::string_view separator = ", ", size_t most = 8);

// "64 MiB", or "100 bytes" where no larger unit is exact.
std::string FormatBytes(size_t bytes);

// "250 ms", "2.5 s" or "30 min".
std::string FormatDuration(absl::Duration duration);

// Writes "muster: LINE" to standard error in one piece.
void Log(std::string_view line);

}  // namespace muster::wire

#endif  // MUSTER_WIRE_TEXT_H_
