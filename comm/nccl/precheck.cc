#ifdef USE_NCCL
#include "comm/nccl/precheck.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "wire/error.h"

namespace muster::internal {
namespace {

using absl::StrCat;

Store StoreOf(const Comm& comm) {
  return comm.setup().group.store().WithTimeout(comm.setup().timeout);
}

std::string Queue(int from, int to) {
  return StrCat("send of rank ", from, " to rank ", to);
}

std::string Prefix(uint64_t number) {
  return StrCat("collective ", number, " of ");
}

absl::Status VerifyReceives(const Comm& comm, const Operation& operation) {
  for (size_t i = 0; i < operation.from.size(); ++i) {
    const int peer = operation.from[i];
    MUSTER_ASSIGN_OR_RETURN(const std::string sent,
                            StoreOf(comm).Pop(Queue(peer, comm.rank())));
    const std::string expected = Describe(operation.outputs[i]);
    if (sent == expected) continue;
    return wire::Invalid("ranks disagree: rank ", peer, " sends ", sent,
                         "; rank ", comm.rank(), " receives ", expected);
  }
  return absl::OkStatus();
}

}  // namespace

void Announce(const Comm& comm, const Task& task) {
  const Operation& operation = task.operation;
  const Store store = StoreOf(comm);
  for (size_t i = 0; i < operation.to.size(); ++i) {
    store.PushAsync(Queue(comm.rank(), operation.to[i]),
                    Describe(operation.inputs[i]));
  }
  if (!operation.is_collective()) return;
  store.SetAsync(StrCat(Prefix(task.number), "rank ", comm.rank()),
                 StrCat(Hash(operation), "\n", Balance(operation, comm.rank()),
                        "\n", DescribeInFull(operation)));
}

absl::Status Verify(const Comm& comm, const Task& task) {
  if (!task.operation.is_collective()) {
    return VerifyReceives(comm, task.operation);
  }
  const Store store = StoreOf(comm);
  Store::Keys keys;
  for (int rank = 0; rank < comm.size(); ++rank) {
    keys.push_back(StrCat(Prefix(task.number), "rank ", rank));
  }
  MUSTER_ASSIGN_OR_RETURN(const Store::Values calls, store.MultiGet(keys));
  // A rank may have announced several calls at once, but none this far ahead.
  constexpr uint64_t kKept = 4096;
  if (comm.rank() == 0 && task.number > kKept) {
    store.DeletePrefixAsync(Prefix(task.number - kKept));
  }
  const std::string hash = StrCat(Hash(task.operation));
  std::vector<std::string> descriptions;
  uint64_t total = 0;
  bool same = true;
  for (const std::string& call : calls) {
    const std::vector<std::string> fields = absl::StrSplit(call, '\n');
    uint64_t balance = 0;
    same = same && fields.size() == 3 && fields[0] == hash &&
           absl::SimpleAtoi(fields[1], &balance);
    total += balance;
    descriptions.push_back(fields.back());
  }
  return same && total == 0 ? absl::OkStatus()
                            : Disagreement(task.number, descriptions);
}

}  // namespace muster::internal
#endif  // USE_NCCL
