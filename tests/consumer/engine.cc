// An engine with an Abseil and a protobuf of its own, as three ranks of which
// the last dies. With MUSTER_NCCL_LIBRARY set, it also makes a communicator.
#include <dlfcn.h>

#include <cstdlib>
#include <iostream>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "google/protobuf/wrappers.pb.h"
#include "muster/c.h"

namespace {

void Require(bool condition) {
  if (condition) return;
  std::cerr << "failed; the last error: " << muster_last_error() << "\n";
  std::exit(1);
}

}  // namespace

int main() {
  muster_worker* worker = nullptr;
  Require(muster_join(nullptr, nullptr, 0, -1, 60, &worker) == 0);
  const int rank = muster_rank(worker);

  google::protobuf::StringValue message;
  message.set_value(absl::StrCat("from ", rank));
  std::string bytes = message.SerializeAsString();
  Require(muster_broadcast(worker, bytes.data(), bytes.size(), 1, 0) == 0);
  Require(message.ParseFromString(bytes) && message.value() == "from 1");
  Require((muster_broadcast(worker, bytes.data(), rank + 1, 0, 0) == 0) ==
          (rank == 0));

  if (const char* nccl = std::getenv("MUSTER_NCCL_LIBRARY")) {
    ncclComm* comm = nullptr;
    Require(muster_nccl_comm(worker, rank, 0, &comm) == 0 && comm != nullptr);
    auto* abort = reinterpret_cast<int (*)(ncclComm*)>(
        dlsym(dlopen(nccl, RTLD_NOW), "ncclCommAbort"));
    Require(muster_barrier(worker, 0) == 0 && abort(comm) == 0);
  }

  struct Death {
    std::string cause;
    absl::Notification heard;
  } death;
  muster_on_death(
      worker,
      [](const char* cause, void* context) {
        static_cast<Death*>(context)->cause = cause;
        static_cast<Death*>(context)->heard.Notify();
      },
      &death);
  Require(muster_barrier(worker, 0) == 0);
  if (rank == 2) return muster_leave(worker, "the engine stalled");
  Require(muster_barrier(worker, 0) == MUSTER_MEMBER_LOST);
  death.heard.WaitForNotification();
  Require(muster_rejoin(worker, 0) == 0 && muster_size(worker) == 2);
  std::cout << absl::StrCat("survived: ", death.cause, "\n");
  return muster_leave(worker, nullptr);
}
