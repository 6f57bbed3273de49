#include "muster/work.h"

#include "comm/comm.h"

namespace muster {

Work& Work::operator=(Work&& other) noexcept {
  const Work old(std::exchange(comm_, std::move(other.comm_)),
                 std::exchange(task_, std::move(other.task_)));
  return *this;
}

Work::~Work() {
  // An error stays with the communicator, whose next call returns it.
  if (task_ != nullptr && task_->borrows) Wait().IgnoreError();
}

bool Work::Poll() const { return comm_->Poll(*task_); }

absl::Status Work::Wait(Timeout timeout) const {
  return comm_->Wait(*task_, timeout);
}

absl::Status Work::OrderBefore(Stream stream) const {
  return task_->done ? task_->status : comm_->OrderBefore(*task_, stream);
}

}  // namespace muster
