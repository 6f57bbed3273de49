#include "muster/c.h"

#include <functional>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "muster/nccl.h"
#include "muster/worker.h"
#include "transport/grpc_carrier.h"
#include "wire/error.h"

// NOLINTBEGIN(readability-identifier-naming): these are C's names.

struct muster_worker {
  std::mutex mutex;
  std::vector<std::function<void(const absl::Status&)>> on_death;
  muster::Worker worker;
};

namespace {

thread_local std::string last_error;

int Report(const absl::Status& status) {
  if (!status.ok()) last_error = status.message();
  return static_cast<int>(status.code());
}

muster::Timeout ToTimeout(double seconds) {
  return seconds == 0 ? muster::Timeout() : absl::Seconds(seconds);
}

}  // namespace

const char* muster_last_error() { return last_error.c_str(); }

int muster_join(const char* coordinator, const char* job, int size, int rank,
                double timeout, muster_worker** worker) {
  static std::once_flag quiet;
  std::call_once(quiet, muster::transport::QuietGrpcLogs);
  *worker = nullptr;
  auto joined = muster::Worker::Join(
      {.coordinator = coordinator == nullptr ? "" : coordinator,
       .job = job == nullptr ? "" : job,
       .size = size,
       .rank = rank == -1 ? std::nullopt : std::optional(rank),
       .timeout = ToTimeout(timeout)});
  if (!joined.ok()) return Report(joined.status());
  *worker = new muster_worker{.worker = *std::move(joined)};
  return 0;
}

int muster_rank(const muster_worker* worker) {
  return worker->worker.world().rank();
}
int muster_size(const muster_worker* worker) {
  return worker->worker.world().size();
}
int muster_local_rank(const muster_worker* worker) {
  return worker->worker.placement().local_rank;
}

int muster_broadcast(muster_worker* worker, void* data, size_t size, int root,
                     double timeout) {
  const auto value = worker->worker.world().Broadcast(
      {static_cast<const char*>(data), size}, root, ToTimeout(timeout));
  if (!value.ok()) return Report(value.status());
  if (value->size() != size) {
    return Report(muster::wire::Invalid(
        "rank ", root, " broadcast ", value->size(), " bytes, but rank ",
        muster_rank(worker), " expected ", size));
  }
  value->copy(static_cast<char*>(data), size);
  return 0;
}

int muster_barrier(muster_worker* worker, double timeout) {
  return Report(worker->worker.world().Barrier(ToTimeout(timeout)));
}

int muster_nccl_comm(muster_worker* worker, int device, double timeout,
                     ncclComm** comm) {
  const auto made = muster::CreateNcclComm(worker->worker.world(), device,
                                           ToTimeout(timeout));
  *comm = made.value_or(nullptr);
  return Report(made.status());
}

void muster_on_death(muster_worker* worker,
                     void (*callback)(const char*, void*), void* context) {
  const std::scoped_lock lock(worker->mutex);
  worker->worker.world().OnFailure(
      worker->on_death.emplace_back([=](const absl::Status& cause) {
        callback(std::string(cause.message()).c_str(), context);
      }));
}

int muster_rejoin(muster_worker* worker, double timeout) {
  const absl::StatusOr<muster::Group> world =
      worker->worker.Rejoin(ToTimeout(timeout));
  if (!world.ok()) return Report(world.status());
  const std::scoped_lock lock(worker->mutex);
  for (const auto& callback : worker->on_death) world->OnFailure(callback);
  return 0;
}

int muster_leave(muster_worker* worker, const char* error) {
  if (worker == nullptr) return 0;
  const int code = Report(worker->worker.Leave(
      error == nullptr ? absl::OkStatus() : absl::UnknownError(error)));
  delete worker;
  return code;
}

// NOLINTEND(readability-identifier-naming)
