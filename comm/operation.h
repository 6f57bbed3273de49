// One call on a communicator: what it is, and whether its arguments make sense.
#ifndef MUSTER_COMM_OPERATION_H_
#define MUSTER_COMM_OPERATION_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "muster/communicator.h"
#include "muster/v1/result.pb.h"

namespace muster::internal {

struct Operation {
  enum class Kind : uint8_t {
    // Up to kGather, a rank sends the same to all that it sends to.
    kAllReduce,
    kReduce,
    kBroadcast,
    kAllGather,
    kGather,
    kScatter,
    kReduceScatter,
    kAllToAll,
    kAllToAllList,
    kBarrier,
    kClose,
    kTransfers,
  };
  using Buffers = absl::InlinedVector<Buffer, 1>;

  Kind kind = Kind::kBarrier;
  // What the call reads and writes on this rank. A side that has a part for
  // each rank is one buffer, or a list of them.
  Buffers inputs;
  Buffers outputs;
  // What ranks must agree on besides kind, op and root: one rank's part.
  Buffer model;
  ReduceOp op = ReduceOp::kSum;
  int root = 0;
  Stream stream = nullptr;
  bool is_list = false;
  // For kTransfers, the peer of each input and of each output.
  std::vector<int> to;
  std::vector<int> from;
  // The buffers are from Comm::AllocateHost, whatever the device.
  bool staged = false;
  // For kClose, the messages that this rank has begun, by peer.
  std::map<int, v1::Traffic> traffic;

  bool is_collective() const { return kind != Kind::kTransfers; }
};

// InvalidArgument unless the buffer is a possible one on `device`.
absl::Status CheckBuffer(const Buffer& buffer, bool is_output, int device);

// InvalidArgument if the call cannot be run on that rank and device.
absl::Status Validate(const Operation& operation, int rank, int size,
                      int device);

// "AllReduce(sum, float32[2,3])", and a hash of it that all hosts agree on.
std::string Describe(const Operation& operation);
uint64_t Hash(const Operation& operation);

// "float32[2,3]", and its hash.
std::string Describe(const Buffer& buffer);
uint64_t Hash(const Buffer& buffer);

uint64_t Mix(uint64_t hash, uint64_t value);

// A number whose sum over all ranks is 0, unless a part of an all-to-all is not
// expected with the size that it has, or Close finds a message unmatched.
uint64_t Balance(const Operation& operation, int rank);

// As Describe, with the sizes that Balance covers.
std::string DescribeInFull(const Operation& operation);

// The error for `descriptions`, by rank, which are not all the same call.
absl::Status Disagreement(uint64_t number,
                          const std::vector<std::string>& descriptions);

}  // namespace muster::internal

#endif  // MUSTER_COMM_OPERATION_H_
