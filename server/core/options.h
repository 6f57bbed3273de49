#ifndef MUSTER_SERVER_CORE_OPTIONS_H_
#define MUSTER_SERVER_CORE_OPTIONS_H_

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/time/time.h"

namespace muster::core {

// Who is at the other end of a link or a call. Unless the daemon is shared, all
// callers are one operator with no name.
struct Caller {
  std::string identity;
  bool is_operator = true;
};

// What one identity's jobs may have together, on a shared daemon.
struct Quota {
  size_t jobs = 1024;
  size_t members = 1 << 18;
  size_t store_bytes = size_t{8} << 30;
};

// A coordinator's timing and limits. docs/limits.md explains each.
struct Options {
  absl::Duration heartbeat = absl::Seconds(1);
  // A member is dead after this much silence...
  absl::Duration silence = absl::Seconds(10);
  // ...or this long after its link closed.
  absl::Duration reopen = absl::Seconds(2);
  // A first generation below the maximum size forms this long after the last
  // arrival.
  absl::Duration last_call = absl::Seconds(5);
  // How long the place of a slot that is being restarted is kept.
  absl::Duration hold = absl::Seconds(60);
  // How long survivors have to rejoin, unless the job states it.
  absl::Duration rejoin = absl::Seconds(60);
  // How long a job with nobody in it is kept.
  absl::Duration empty_job = absl::Minutes(10);

  size_t max_store_bytes = size_t{4} << 30;
  // What one member may pin in waiting requests and unacknowledged results.
  size_t max_member_bytes = size_t{5} << 30;
  size_t max_jobs = 1 << 16;
  size_t max_total_store_bytes = SIZE_MAX;
  Quota quota;

  bool embedded = false;
  // Whether the coordinator produces journal records.
  bool journaled = false;
  // Seeds the jobs' instance ids.
  uint64_t seed = 0;
};

}  // namespace muster::core

#endif  // MUSTER_SERVER_CORE_OPTIONS_H_
