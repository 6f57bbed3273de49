// The constants and limits of the protocol. docs/limits.md lists them.
#ifndef MUSTER_WIRE_LIMITS_H_
#define MUSTER_WIRE_LIMITS_H_

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "muster/v1/request.pb.h"

namespace muster::wire {

inline constexpr uint32_t kProtocolVersion = 1;

inline constexpr absl::Duration kJoinTimeout = absl::Minutes(10);

// Group numbers with a fixed meaning.
inline constexpr uint64_t kJobScope = 0;
inline constexpr uint64_t kWorld = 1;

// The launchers of job NAME are the members of a job with this after NAME.
inline constexpr std::string_view kHostsSuffix = "/hosts";
// In what an unneeded spare is told, this precedes the job's failure, if any.
inline constexpr std::string_view kHadFailed = "; it had failed because ";

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;
inline constexpr size_t kGiB = 1024 * kMiB;

inline constexpr size_t kMaxName = 256;
inline constexpr size_t kMaxKey = 8 * kKiB;
inline constexpr size_t kMaxText = 4 * kKiB;
inline constexpr size_t kMaxValue = 64 * kMiB;
inline constexpr size_t kMaxKeysInCall = 16 * kMiB;
inline constexpr uint32_t kMaxMembers = 1 << 20;
inline constexpr size_t kMaxOpenRequests = 1 << 16;

inline constexpr size_t kMaxFrame = kMiB;
// The most that we send in one. Only a whole frame is a sign of life, so it
// must cross in a few heartbeats a link that has a small share of a busy
// network.
inline constexpr size_t kNetworkFrame = 128 * kKiB;
// The largest frame that may be sent in chunks: the largest call, encoded.
inline constexpr size_t kMaxMessage = kMaxValue + kMaxKeysInCall + 16 * kMiB;

// ResourceExhausted, with both sizes, if `size` bytes are over `limit`.
absl::Status CheckSize(std::string_view what, size_t size, size_t limit);

// InvalidArgument unless `name` is printable UTF-8 of 1 to kMaxName bytes.
absl::Status CheckName(std::string_view what, std::string_view name);

// The checks that need no state. Clients make them to refuse at once, and the
// coordinator repeats them.
absl::Status CheckJoin(const v1::Join& join);
absl::Status CheckConfig(const v1::JobConfig& config);
absl::Status CheckStoreOp(const v1::StoreOp& op);
absl::Status CheckArrival(const v1::Arrive& arrive, size_t rank, size_t size);

// Whether the coordinator changes state for `request`, and so keeps its result
// until it is acknowledged. Other requests can simply be run again.
bool HasEffect(const v1::Request& request);

}  // namespace muster::wire

#endif  // MUSTER_WIRE_LIMITS_H_
