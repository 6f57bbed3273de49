// A job's sizes, and the agreement of its members on them.
#ifndef MUSTER_SERVER_CORE_CONFIG_H_
#define MUSTER_SERVER_CORE_CONFIG_H_

#include "absl/status/status.h"
#include "server/core/state.h"

namespace muster::core {

// Adds what `join` states to `saved`. InvalidArgument, naming both sides, if
// they disagree; `saved` is then unspecified.
absl::Status MergeConfig(const v1::Join& join, journal::v1::JobState& saved);

int MinSize(const Job& job);

// The size of the generation that `members` candidates would make.
int SizeFor(const Job& job, int members);

// Whether the job has a generation that nobody has begun to replace.
bool IsRunning(const Job& job);

}  // namespace muster::core

#endif  // MUSTER_SERVER_CORE_CONFIG_H_
