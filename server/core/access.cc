#include "server/core/access.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "wire/error.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::core {
namespace {

using absl::StrCat;

bool IsGuest(const Caller& caller, const Job& job) {
  return std::ranges::binary_search(job.saved.admitted(), caller.identity);
}

absl::Status OverQuota(const std::string& owner, size_t count,
                       std::string_view what) {
  return absl::ResourceExhaustedError(StrCat("user ", wire::Quote(owner),
                                             " has ", count, " ", what,
                                             ", which is the quota"));
}

}  // namespace

absl::Status CheckEntry(State& state, const Caller& caller,
                        const std::string& name, const Job* job) {
  if (caller.identity.empty()) return absl::OkStatus();
  if (job == nullptr
          ? !Owns(caller, name)
          : job->saved.owner() != caller.identity && !IsGuest(caller, *job)) {
    return absl::PermissionDeniedError(StrCat(
        "there is no job ", wire::Quote(name), " that admits user ",
        wire::Quote(caller.identity),
        "; its owner must have joined it, with this user in MUSTER_ADMIT"));
  }
  const std::string& owner =
      job == nullptr ? caller.identity : job->saved.owner();
  const Account& account = state.accounts[owner];
  const Quota& quota = state.options.quota;
  if (job == nullptr && account.jobs >= quota.jobs) {
    return OverQuota(owner, account.jobs, "jobs");
  }
  if (account.members >= quota.members) {
    return OverQuota(owner, account.members, "members");
  }
  return absl::OkStatus();
}

absl::Status AddGuests(const Caller& caller, const v1::Join& join,
                       journal::v1::JobState& saved) {
  constexpr size_t kMostGuests = 256;
  // A guest often runs the owner's script, variables and all.
  if (join.admit().empty() || caller.identity != saved.owner()) {
    return absl::OkStatus();
  }
  absl::btree_set<std::string> guests(join.admit().begin(), join.admit().end());
  guests.insert(saved.admitted().begin(), saved.admitted().end());
  if (guests.size() > kMostGuests) {
    return absl::ResourceExhaustedError(
        StrCat("the job would admit ", guests.size(), " users; the limit is ",
               kMostGuests));
  }
  saved.mutable_admitted()->Assign(guests.begin(), guests.end());
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Job*>> SelectJobs(State& state, const Caller& caller,
                                             std::string_view name,
                                             Purpose purpose) {
  std::vector<Job*> jobs;
  const auto offer = [&](Job& job) {
    if (caller.is_operator || job.saved.owner() == caller.identity ||
        (purpose == Purpose::kRead && IsGuest(caller, job))) {
      jobs.push_back(&job);
    }
  };
  if (name.empty()) {
    for (auto& [each, job] : state.jobs) offer(job);
    return jobs;
  }
  const std::string full = FullName(caller, name);
  for (const std::string& each : {full, StrCat(full, wire::kHostsSuffix)}) {
    if (auto it = state.jobs.find(each); it != state.jobs.end())
      offer(it->second);
  }
  if (!jobs.empty()) return jobs;
  if (!caller.is_operator && !Owns(caller, full)) {
    return Forbidden(caller, full,
                     purpose == Purpose::kRead ? "see" : "change");
  }
  return absl::NotFoundError(StrCat("there is no job ", wire::Quote(full)));
}

}  // namespace muster::core
