// Who may do what on a shared daemon.
#ifndef MUSTER_SERVER_CORE_ACCESS_H_
#define MUSTER_SERVER_CORE_ACCESS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/core/names.h"
#include "server/core/state.h"

namespace muster::core {

// Whether the caller may join, or create, the job with that full name, which is
// null if it does not exist. PermissionDenied or ResourceExhausted if not.
absl::Status CheckEntry(State& state, const Caller& caller,
                        const std::string& name, const Job* job);

// For a new job. One whose launchers have met has their job's owner and guests.
void SetOwner(const State& state, const Caller& caller, const std::string& name,
              journal::v1::JobState& saved);

// Adds those whom the join admits.
absl::Status AddGuests(const Caller& caller, const v1::Join& join,
                       journal::v1::JobState& saved);

// For a job's next run: admits only those whom the owner's present members do,
// and removes other guests. The caller saves the job.
void ReviewGuests(State& state, Job& job);

enum class Purpose : uint8_t { kRead, kChange };

// The job of that name and its launchers' job or, for no name, all jobs that
// are open to the caller. The errors are those of Coordinator::Operate.
absl::StatusOr<std::vector<Job*>> SelectJobs(State& state, const Caller& caller,
                                             std::string_view name,
                                             Purpose purpose);

}  // namespace muster::core

#endif  // MUSTER_SERVER_CORE_ACCESS_H_
