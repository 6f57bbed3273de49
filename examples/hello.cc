#include <iostream>
#include <string>
#include <vector>

#include "muster/muster.h"

absl::Status Run() {
  absl::StatusOr<muster::Worker> worker = muster::Worker::Join();
  if (!worker.ok()) return worker.status();
  const muster::Group world = worker->world();

  // "nccl" as a second argument gives a communicator for GPU memory.
  auto comm = muster::Communicator::Create(world);
  if (!comm.ok()) return comm.status();
  std::vector<int> data = {world.rank() + 1};
  absl::Status done = comm->AllReduce(data, muster::ReduceOp::kSum).Wait();
  if (done.ok()) std::cout << "the sum is " + std::to_string(data[0]) + "\n";
  return done;
}

int main() {
  const absl::Status status = Run();
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
