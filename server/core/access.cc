#include "server/core/access.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "server/core/membership.h"
#include "wire/error.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::core {
namespace {

using absl::StrCat;

bool IsGuest(const Caller& caller, const Job& job) {
  return std::ranges::binary_search(job.saved.admitted(), caller.identity);
}

const Job* LaunchersOf(const State& state, const std::string& name) {
  const auto it = state.jobs.find(StrCat(name, wire::kHostsSuffix));
  return it == state.jobs.end() ? nullptr : &it->second;
}

absl::Status OverQuota(const std::string& owner, size_t count,
                       std::string_view what) {
  return absl::ResourceExhaustedError(
      StrCat("user ", wire::Quote(owner), " has ", count, " ", what,
             ", which is the quota; each `muster run` counts twice"));
}

}  // namespace

absl::Status CheckEntry(State& state, const Caller& caller,
                        const std::string& name, const Job* job) {
  if (caller.identity.empty()) return absl::OkStatus();
  const Job* host = job != nullptr ? job : LaunchersOf(state, name);
  if (host == nullptr
          ? !Owns(caller, name)
          : host->saved.owner() != caller.identity && !IsGuest(caller, *host)) {
    return absl::PermissionDeniedError(StrCat(
        "there is no job ", wire::Quote(name), " that admits user ",
        wire::Quote(caller.identity),
        "; its owner must have joined it, with this user in MUSTER_ADMIT"));
  }
  const std::string& owner =
      host == nullptr ? caller.identity : host->saved.owner();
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

void SetOwner(const State& state, const Caller& caller, const std::string& name,
              journal::v1::JobState& saved) {
  const Job* launchers = LaunchersOf(state, name);
  saved.set_owner(launchers == nullptr ? caller.identity
                                       : launchers->saved.owner());
  saved.clear_admitted();
  if (launchers != nullptr) {
    *saved.mutable_admitted() = launchers->saved.admitted();
  }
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

void ReviewGuests(State& state, Job& job) {
  if (job.saved.admitted().empty()) return;
  SetOwner(state, {job.saved.owner()}, job.name, job.saved);
  std::vector<Member*> guests;
  for (const auto& [order, member] : job.members) {
    // It passed this check when it joined.
    AddGuests({member->saved.identity()}, member->join(), job.saved)
        .IgnoreError();
    if (member->saved.identity() != job.saved.owner()) guests.push_back(member);
  }
  for (Member* guest : guests) {
    if (IsGuest({guest->saved.identity()}, job)) continue;
    RemoveCleanly(state, *guest, "was not admitted",
                  absl::PermissionDeniedError(
                      StrCat("the run of job ", wire::Quote(job.name),
                             " that admitted this user has ended")));
  }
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
    if (auto it = state.jobs.find(each); it != state.jobs.end()) {
      offer(it->second);
    }
  }
  if (!jobs.empty()) return jobs;
  if (!caller.is_operator && !Owns(caller, full)) {
    return Forbidden(caller, full,
                     purpose == Purpose::kRead ? "see" : "change");
  }
  return absl::NotFoundError(
      StrCat("there is no job ", wire::Quote(full),
             full == name ? "" : "; another user's is @USER/NAME"));
}

}  // namespace muster::core
