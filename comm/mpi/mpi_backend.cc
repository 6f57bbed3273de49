#ifdef USE_MPI
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <mpi.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "comm/plugin.h"

namespace muster::internal {
namespace {

using Kind = Primitive::Kind;

constexpr int kExchangeTag = 1;
constexpr int kTransferTag = 2;
constexpr double kCancelSeconds = 2;
// MPI counts in ints.
constexpr size_t kLargestPiece = size_t{1} << 30;
// The ranks' comparison is an all-gather no larger than this. It must be
// possible to abandon it, as a rank may never come.
constexpr size_t kLargestComparison = 512;

// Finalizing waits for all ranks, even one that an abort has given up on.
std::atomic<bool> ever_aborted = false;
// Held while communicators are freed, and while MPI ends.
std::mutex lifetime;

absl::Status Check(int code) {
  if (code == MPI_SUCCESS) return absl::OkStatus();
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  return absl::UnavailableError(absl::StrCat("MPI failed: ", text.data()));
}

void Finalize() {
  const std::scoped_lock lock(lifetime);
  int finalized = 0;
  MPI_Finalized(&finalized);
  if (finalized != 0) return;
  if (ever_aborted) {
    std::thread([] {
      std::this_thread::sleep_for(std::chrono::seconds(10));
      std::fputs(
          "muster: a communicator has failed, and 10 s after exit() some rank "
          "has not reached MPI_Finalize\n",
          stderr);
      std::fflush(nullptr);
      std::_Exit(EXIT_FAILURE);
    }).detach();
  }
  MPI_Finalize();
}

absl::Status Initialize() {
  const std::scoped_lock lock(lifetime);
  int ready = 0;
  int threads = 0;
  MPI_Initialized(&ready);
  if (ready != 0) {
    MPI_Query_thread(&threads);
  } else {
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &threads);
    std::atexit(Finalize);
  }
  if (threads == MPI_THREAD_MULTIPLE) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "the mpi backend needs MPI_THREAD_MULTIPLE; ask MPI_Init_thread for it, "
      "or leave it to muster to initialize MPI");
}

// MPI_DATATYPE_NULL for the 16-bit floats, which MPI lacks.
MPI_Datatype ToMpi(DataType type) {
  const MPI_Datatype types[] = {
      MPI_INT8_T,        MPI_UINT8_T,       MPI_INT16_T, MPI_UINT16_T,
      MPI_INT32_T,       MPI_UINT32_T,      MPI_INT64_T, MPI_UINT64_T,
      MPI_DATATYPE_NULL, MPI_DATATYPE_NULL, MPI_FLOAT,   MPI_DOUBLE};
  return types[static_cast<int>(type)];
}

MPI_Op ToMpi(ReduceOp op) {
  const MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_SUM};
  return ops[static_cast<int>(op)];
}

class MpiBackend final : public Backend {
 public:
  ~MpiBackend() override {
    const std::scoped_lock lock(lifetime);
    int finalized = 0;
    MPI_Finalized(&finalized);
    if (comm_ != MPI_COMM_NULL && finalized == 0 && !aborted_) {
      MPI_Comm_free(&comm_);
    }
  }

  absl::Status Connect(Rendezvous& rendezvous) override {
    if (absl::Status status = Initialize(); !status.ok()) return status;
    rank_ = rendezvous.rank();
    size_ = rendezvous.size();
    int own = 0;
    int world_size = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &own);
    MPI_Comm_size(MPI_COMM_WORLD, &world_size);
    const auto all = rendezvous.Trade(std::vector(size_, absl::StrCat(own)));
    if (!all.ok()) return all.status();
    std::vector<int> ranks;
    for (const std::string& text : *all) {
      int rank = 0;
      if (absl::SimpleAtoi(text, &rank) && rank < world_size) {
        ranks.push_back(rank);
      }
    }
    if (std::ssize(std::set(ranks.begin(), ranks.end())) != size_) {
      return absl::FailedPreconditionError(
          "the mpi backend needs all ranks to be started by one mpirun");
    }
    MPI_Group world = MPI_GROUP_NULL;
    MPI_Group group = MPI_GROUP_NULL;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, size_, ranks.data(), &group);
    const int code = MPI_Comm_create_group(MPI_COMM_WORLD, group, 0, &comm_);
    MPI_Group_free(&group);
    MPI_Group_free(&world);
    if (code == MPI_SUCCESS) MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN);
    return Check(code);
  }

  bool Supports(Kind kind, DataType type, size_t count) const override {
    // MPI has no 16-bit floats, and does not promise that small integers wrap.
    const bool reduces = kind != Kind::kBroadcast && kind != Kind::kAllGather;
    if (reduces && SizeOf(type) <= sizeof(int16_t)) return false;
    return (reduces ? count : count * SizeOf(type)) <= INT_MAX;
  }

  // After the comparison all ranks are known to be in the call, so the blocking
  // forms, which are the faster ones, cannot wait for a rank that never comes.
  absl::Status Run(const Primitive& primitive) override {
    const int count = static_cast<int>(primitive.count);
    const size_t bytes = primitive.count * SizeOf(primitive.type);
    void* const output = primitive.output;
    const void* input =
        primitive.input == output ? MPI_IN_PLACE : primitive.input;
    MPI_Datatype type = ToMpi(primitive.type);
    MPI_Op op = ToMpi(primitive.op);
    switch (primitive.kind) {
      case Kind::kAllReduce:
        return Check(MPI_Allreduce(input, output, count, type, op, comm_));
      case Kind::kReduce:
        return Check(
            MPI_Reduce(input, output, count, type, op, primitive.root, comm_));
      case Kind::kReduceScatter:
        return Check(
            MPI_Reduce_scatter_block(input, output, count, type, op, comm_));
      case Kind::kBroadcast:
        return Check(MPI_Bcast(output, static_cast<int>(bytes), MPI_BYTE,
                               primitive.root, comm_));
      case Kind::kAllGather:
        return AllGather(primitive.input, static_cast<char*>(output), bytes);
      default:
        return Exchange(primitive.messages, kExchangeTag);
    }
  }

  absl::Status Deliver(const Message& message) override {
    return Exchange({message}, kTransferTag);
  }

  void Abort() override { aborted_ = true; }

 private:
  absl::Status AllGather(const void* input, char* output, size_t bytes) {
    const int count = static_cast<int>(bytes);
    if (bytes > kLargestComparison) {
      return Check(
          MPI_Allgather(input == output + rank_ * bytes ? MPI_IN_PLACE : input,
                        count, MPI_BYTE, output, count, MPI_BYTE, comm_));
    }
    // A collective cannot be cancelled, so it gets memory that can be left to
    // it.
    auto own = std::make_unique<std::vector<char>>(bytes * size_);
    std::copy_n(static_cast<const char*>(input), bytes,
                own->data() + rank_ * bytes);
    std::vector<MPI_Request> requests(1);
    absl::Status status =
        Check(MPI_Iallgather(MPI_IN_PLACE, count, MPI_BYTE, own->data(), count,
                             MPI_BYTE, comm_, requests.data()));
    if (status.ok()) status = Await(requests);
    if (status.ok()) {
      std::ranges::copy(*own, output);
    } else {
      static auto* const kAbandoned = new std::vector<decltype(own)>;
      const std::scoped_lock lock(lifetime);
      kAbandoned->push_back(std::move(own));
    }
    return status;
  }

  absl::Status Exchange(const std::vector<Message>& messages, int tag) {
    std::vector<MPI_Request> requests;
    absl::Status status;
    for (const Message& message : messages) {
      for (size_t at = 0; at < message.bytes; at += kLargestPiece) {
        char* const data = static_cast<char*>(message.data) + at;
        const int bytes =
            static_cast<int>(std::min(kLargestPiece, message.bytes - at));
        MPI_Request* request = &requests.emplace_back(MPI_REQUEST_NULL);
        status.Update(Check(message.is_send
                                ? MPI_Isend(data, bytes, MPI_BYTE, message.peer,
                                            tag, comm_, request)
                                : MPI_Irecv(data, bytes, MPI_BYTE, message.peer,
                                            tag, comm_, request)));
      }
    }
    if (status.ok()) status = Await(requests);
    if (!status.ok()) Cancel(requests);
    return status;
  }

  // A transfer that has begun cannot be cancelled, and uses its buffer until it
  // ends, so that is waited for. What is left is a send that nobody received,
  // and the peer's communicator has failed too.
  static void Cancel(std::vector<MPI_Request>& requests) {
    for (MPI_Request& request : requests) {
      if (request != MPI_REQUEST_NULL) MPI_Cancel(&request);
    }
    const double until = MPI_Wtime() + kCancelSeconds;
    for (int done = 0; done == 0 && MPI_Wtime() < until;
         std::this_thread::yield()) {
      MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done,
                  MPI_STATUSES_IGNORE);
    }
    for (MPI_Request& request : requests) {
      if (request != MPI_REQUEST_NULL) MPI_Request_free(&request);
    }
  }

  absl::Status Await(std::vector<MPI_Request>& requests) {
    for (int done = 0; !aborted_; std::this_thread::yield()) {
      const int code = MPI_Testall(static_cast<int>(requests.size()),
                                   requests.data(), &done, MPI_STATUSES_IGNORE);
      if (done != 0 || code != MPI_SUCCESS) return Check(code);
    }
    ever_aborted = true;
    return absl::CancelledError("MPI was aborted");
  }

  MPI_Comm comm_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 0;
  std::atomic<bool> aborted_ = false;
};

}  // namespace
}  // namespace muster::internal

muster::Backend* MusterNewBackend() { return new muster::internal::MpiBackend; }
#endif  // USE_MPI
