// The errors that any call may return:
//
//   Aborted             A member died or left. Worker::Rejoin carries on.
//   DeadlineExceeded    The deadline passed. The message names who is missing.
//   Cancelled           This or another member cancelled the call.
//   InvalidArgument     Bad input, or ranks that disagree.
//   ResourceExhausted   Over a limit. The message has the size and the limit.
//   FailedPrecondition  This worker has left, was evicted, is a forked copy, or
//                       used a handle of an earlier generation.
//   Unavailable         The coordinator could not be reached. Where the message
//                       says so, the call may or may not have taken effect.
//   DataLoss            The coordinator no longer knows the job.
#ifndef MUSTER_ERRORS_H_
#define MUSTER_ERRORS_H_

#include <vector>

#include "absl/status/status.h"

namespace muster {

// Whether `status` means that a member is gone, so that Rejoin is the remedy.
inline bool IsMemberLost(const absl::Status& status) {
  return absl::IsAborted(status);
}

// Every rank that the failed wait lacked, ascending. Messages abridge them.
std::vector<int> MissingRanks(const absl::Status& status);

}  // namespace muster

#endif  // MUSTER_ERRORS_H_
