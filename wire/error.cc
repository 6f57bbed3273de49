#include "wire/error.h"

#include <optional>

#include "absl/strings/cord.h"
#include "muster/v1/result.pb.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::wire {
namespace {

constexpr std::string_view kMissingUrl =
    "type.googleapis.com/muster.v1.RankSet";

}  // namespace

absl::Status Annotate(std::string_view before, const absl::Status& status,
                      std::string_view after) {
  absl::Status annotated(status.code(),
                         absl::StrCat(before, status.message(), after));
  if (std::optional<absl::Cord> missing = status.GetPayload(kMissingUrl)) {
    annotated.SetPayload(kMissingUrl, *missing);
  }
  return annotated;
}

v1::Error ToProto(const absl::Status& status) {
  v1::Error error;
  error.set_code(static_cast<uint32_t>(status.code()));
  error.set_message(Printable(status.message(), kMaxText));
  if (std::optional<absl::Cord> missing = status.GetPayload(kMissingUrl)) {
    if (!error.mutable_missing()->ParseFromString(*missing)) {
      error.clear_missing();
    }
  }
  return error;
}

absl::Status FromProto(const v1::Error& error) {
  const bool known =
      error.code() <= static_cast<uint32_t>(absl::StatusCode::kUnauthenticated);
  absl::Status status(known ? static_cast<absl::StatusCode>(error.code())
                            : absl::StatusCode::kUnknown,
                      Printable(error.message(), kMaxText));
  if (error.has_missing()) {
    status.SetPayload(kMissingUrl, error.missing().SerializeAsCord());
  }
  return status;
}

v1::RankSet ToRankSet(const std::vector<int>& ranks) {
  v1::RankSet set;
  for (size_t i = 0; i < ranks.size(); ++i) {
    if (i == 0 || ranks[i] != ranks[i - 1] + 1) set.add_bounds(ranks[i]);
    if (i + 1 == ranks.size() || ranks[i + 1] != ranks[i] + 1) {
      set.add_bounds(ranks[i]);
    }
  }
  return set;
}

std::vector<int> FromRankSet(const v1::RankSet& set) {
  std::vector<int> ranks;
  for (int i = 0; i + 1 < set.bounds_size(); i += 2) {
    for (uint32_t rank = set.bounds(i);
         rank <= set.bounds(i + 1) && ranks.size() < kMaxMembers; ++rank) {
      ranks.push_back(static_cast<int>(rank));
    }
  }
  return ranks;
}

absl::Status WithMissing(absl::Status status, const std::vector<int>& ranks) {
  if (!ranks.empty()) {
    status.SetPayload(kMissingUrl, ToRankSet(ranks).SerializeAsCord());
  }
  return status;
}

std::vector<int> MissingFrom(const absl::Status& status) {
  return FromRankSet(ToProto(status).missing());
}

}  // namespace muster::wire
