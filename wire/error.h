// absl::Status on the wire, and helpers for returning it. All thread-safe.
#ifndef MUSTER_WIRE_ERROR_H_
#define MUSTER_WIRE_ERROR_H_

#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

#define MUSTER_RETURN_IF_ERROR(expression)                                \
  do {                                                                    \
    if (absl::Status muster_status = (expression); !muster_status.ok()) { \
      return muster_status;                                               \
    }                                                                     \
  } while (false)

#define MUSTER_PASTE_INNER(a, b) a##b
#define MUSTER_PASTE(a, b) MUSTER_PASTE_INNER(a, b)
#define MUSTER_ASSIGN_OR_RETURN(target, expression)      \
  auto MUSTER_PASTE(muster_or, __LINE__) = (expression); \
  if (!MUSTER_PASTE(muster_or, __LINE__).ok()) {         \
    return MUSTER_PASTE(muster_or, __LINE__).status();   \
  }                                                      \
  target = *std::move(MUSTER_PASTE(muster_or, __LINE__))

namespace muster::v1 {
class Error;
class RankSet;
}  // namespace muster::v1

namespace muster::wire {

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// `status` with `before` and `after` around its message.
absl::Status Annotate(std::string_view before, const absl::Status& status,
                      std::string_view after = "");

// Both keep the missing ranks. The message is made printable and bounded.
v1::Error ToProto(const absl::Status& status);
absl::Status FromProto(const v1::Error& error);

// `ranks` must ascend.
v1::RankSet ToRankSet(const std::vector<int>& ranks);
std::vector<int> FromRankSet(const v1::RankSet& set);

// Attaches the full list of ranks that a wait lacked, and reads it back.
absl::Status WithMissing(absl::Status status, const std::vector<int>& ranks);
std::vector<int> MissingFrom(const absl::Status& status);

}  // namespace muster::wire

#endif  // MUSTER_WIRE_ERROR_H_
