#ifndef MUSTER_COMMUNICATOR_H_
#define MUSTER_COMMUNICATOR_H_

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/buffer.h"
#include "muster/group.h"
#include "muster/work.h"

namespace muster {

struct CommunicatorOptions {
  // The GPU. Else the worker's local rank, or 0 if it sees only one GPU.
  std::optional<int> device;
  // For creation, and for each operation. Else JoinOptions::call_timeout.
  Timeout timeout;
  // Checking mode. Else MUSTER_CHECK=1. All ranks must agree.
  std::optional<bool> check;
  // NCCL starts from one id for each this many ranks.
  int ranks_per_id = 128;
};

// One part of Communicator::Batch.
struct Transfer {
  static Transfer Send(Buffer data, int to) {
    return {std::move(data), to, true};
  }
  static Transfer Recv(Buffer data, int from) {
    return {std::move(data), from};
  }

  Buffer data;
  int peer = 0;
  bool is_send = false;
};

// Collectives on buffers, over one of the backends in docs/collectives.md.
//
// All ranks must make the same collective calls in the same order, with the
// same root, reduction, type and shape. A difference is an InvalidArgument
// error on all ranks. Inputs and outputs may overlap in any way.
//
// Every error is final: it fails the communicator on all ranks, and later calls
// return the first cause. The death of any member of the job does the same.
//
// Each method that returns a Work is asynchronous and borrows its buffers until
// the work has ended. Until then, do not change or free an input, and do not
// read, change or free an output. On NCCL such a call may block while NCCL
// first connects to a peer.
//
// Thread-safe, though threads must agree on the order of collectives.
class Communicator {
 public:
  using Buffers = std::vector<Buffer>;
  using Strings = std::vector<std::string>;

  // Collective on `group`, and blocks. An empty `backend` is the best one for
  // CPUs. NotFound for a backend that is unknown or not built, and
  // FailedPrecondition if the ranks' set-up cannot work; both say what to do.
  static absl::StatusOr<Communicator> Create(
      const Group& group, std::string_view backend = "",
      const CommunicatorOptions& options = {});

  // As Create with "nccl", but with a rank for each of `devices`. A process's
  // ranks are contiguous. Drive them from a thread each, or with Together.
  // Close waits for all ranks, so it needs a thread for each.
  static absl::StatusOr<std::vector<Communicator>> CreateForDevices(
      const Group& group, const std::vector<int>& devices,
      const CommunicatorOptions& options = {});

  // Runs `calls`, and then launches the NCCL operations that it began as one
  // group. It must not wait for them.
  static void Together(const std::function<void()>& calls);

  Communicator(Communicator&& other) noexcept = default;
  Communicator& operator=(Communicator&& other) noexcept;
  // Waits for unfinished work, but not for other ranks.
  ~Communicator();

  int rank() const;
  int size() const;
  // The GPU on which buffers must be, or kHost.
  int device() const;
  const std::string& backend() const;
  // OK, or the first cause of failure. Does not block.
  absl::Status status() const;

  // Borrows its buffers until the work ends, as do all that follow.
  Work AllReduce(const Buffer& data, ReduceOp op, Stream stream = nullptr) {
    return AllReduce(data, data, op, stream);
  }
  Work AllReduce(const Buffer& input, const Buffer& output, ReduceOp op,
                 Stream stream = nullptr);

  // Borrows. Only the root's `data` or `output` changes.
  Work Reduce(const Buffer& data, ReduceOp op, int root,
              Stream stream = nullptr) {
    return Reduce(data, data, op, root, stream);
  }
  Work Reduce(const Buffer& input, const Buffer& output, ReduceOp op, int root,
              Stream stream = nullptr);

  // Borrows.
  Work Broadcast(const Buffer& data, int root, Stream stream = nullptr);

  // Borrows. `output` holds size() inputs, by rank; for Gather, at the root.
  Work AllGather(const Buffer& input, const Buffer& output,
                 Stream stream = nullptr);
  Work Gather(const Buffer& input, const Buffer& output, int root,
              Stream stream = nullptr);

  // Borrows. The root's input holds size() outputs, by rank.
  Work Scatter(const Buffer& input, const Buffer& output, int root,
               Stream stream = nullptr);
  Work ScatterList(const Buffers& inputs, const Buffer& output, int root,
                   Stream stream = nullptr);

  // Borrows. Rank r gets the reduction of everyone's r-th part.
  Work ReduceScatter(const Buffer& input, const Buffer& output, ReduceOp op,
                     Stream stream = nullptr);
  Work ReduceScatterList(const Buffers& inputs, const Buffer& output,
                         ReduceOp op, Stream stream = nullptr);

  // Borrows. Rank r's s-th input part becomes rank s's r-th output part. The
  // parts of a list may differ in size.
  Work AllToAll(const Buffer& input, const Buffer& output,
                Stream stream = nullptr);
  Work AllToAllList(const Buffers& inputs, const Buffers& outputs,
                    Stream stream = nullptr);

  // Succeeds only if all ranks have made the same calls so far.
  Work Barrier(Stream stream = nullptr);

  // Borrows. Messages between two ranks match in order. On NCCL, sends and
  // receives that depend on each other must be in one Batch.
  Work ISend(const Buffer& data, int to, Stream stream = nullptr) {
    return Batch({Transfer::Send(data, to)}, stream);
  }
  Work IRecv(const Buffer& data, int from, Stream stream = nullptr) {
    return Batch({Transfer::Recv(data, from)}, stream);
  }
  Work Batch(const std::vector<Transfer>& transfers, Stream stream = nullptr);

  // The methods from here on block.
  absl::Status Send(const Buffer& data, int to, Stream stream = nullptr) {
    return ISend(data, to, stream).Wait();
  }
  absl::Status Recv(const Buffer& data, int from, Stream stream = nullptr) {
    return IRecv(data, from, stream).Wait();
  }

  // Collective, on any bytes; what ranks other than the root give is ignored.
  // With a `fixed_size` it is one broadcast instead of two, and a longer value
  // is InvalidArgument on all ranks, which leaves the communicator usable.
  absl::StatusOr<std::string> BroadcastString(
      std::string_view value, int root, std::optional<size_t> fixed_size = {});
  absl::StatusOr<Strings> BroadcastStrings(const Strings& values, int root);
  // Collective. Returns each rank's list.
  absl::StatusOr<std::vector<Strings>> AllGatherStrings(const Strings& values);
  // Collective. Returns the root's values[rank()].
  absl::StatusOr<std::string> ScatterStrings(const Strings& values, int root);

  // Collective. As Group::Split. Not for those of CreateForDevices.
  absl::StatusOr<std::optional<Communicator>> Split(int color, int key = 0);

  // Collective. Waits for all work, checks that all ranks made the same calls,
  // and frees the backend. Later calls fail.
  absl::Status Close();

  // Not collective. Memory on device(), and a copy to or from it, for programs
  // that have no CUDA code of their own.
  absl::StatusOr<Buffer> Allocate(DataType type, const Shape& shape);
  absl::Status Copy(const Buffer& from, const Buffer& to);

 private:
  explicit Communicator(std::shared_ptr<internal::Comm> comm)
      : comm_(std::move(comm)) {}

  std::shared_ptr<internal::Comm> comm_;
};

}  // namespace muster

#endif  // MUSTER_COMMUNICATOR_H_
