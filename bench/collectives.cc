// Times float32 all-reduces through muster and on the library itself, turn
// about in the same processes. Rank 0 prints "muster_BYTES" and "direct_BYTES"
// with the median in microseconds.
//
//   collectives gloo FOLDER | collectives mpi
#include <algorithm>
#include <functional>
#include <iostream>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "muster/muster.h"
#include "wire/clock.h"

#ifdef USE_GLOO
#include "gloo/allreduce.h"
#include "gloo/math.h"
#include "gloo/rendezvous/context.h"
#include "gloo/rendezvous/file_store.h"
#include "gloo/transport/tcp/device.h"
#endif
#ifdef USE_MPI
#define OMPI_SKIP_MPICXX
#include <mpi.h>
#endif

namespace {

using AllReduce = std::function<void(std::vector<float>&)>;

AllReduce Direct([[maybe_unused]] const muster::Communicator& comm,
                 [[maybe_unused]] const char* folder) {
#ifdef USE_GLOO
  if (comm.backend() == "gloo") {
    auto context =
        std::make_shared<gloo::rendezvous::Context>(comm.rank(), comm.size());
    gloo::transport::tcp::attr where;
    where.hostname = "127.0.0.1";
    auto device = gloo::transport::tcp::CreateDevice(where);
    gloo::rendezvous::FileStore store(folder);
    context->connectFullMesh(store, device);
    return [context](std::vector<float>& data) {
      gloo::AllreduceOptions options(context);
      options.setOutput(data.data(), data.size());
      options.setReduceFunction(
          static_cast<void (*)(void*, const void*, const void*, size_t)>(
              gloo::sum<float>));
      gloo::allreduce(options);
    };
  }
#endif
#ifdef USE_MPI
  return [](std::vector<float>& data) {
    MPI_Allreduce(MPI_IN_PLACE, data.data(), static_cast<int>(data.size()),
                  MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  };
#else
  return nullptr;
#endif
}

}  // namespace

int main(int, char** argv) {
  const muster::Worker worker = muster::Worker::Join().value();
  muster::Communicator comm =
      muster::Communicator::Create(worker.world(), argv[1]).value();
  const AllReduce ways[] = {
      [&](std::vector<float>& data) {
        CHECK_OK(comm.AllReduce(data, muster::ReduceOp::kSum).Wait());
      },
      Direct(comm, argv[2])};
  for (const size_t bytes :
       {4, 8, 1 << 10, 64 << 10, 1 << 20, 16 << 20, 64 << 20}) {
    std::vector<float> data(bytes / sizeof(float));
    std::vector<double> times[2];
    for (size_t i = 0; i < 2 * std::clamp<size_t>((256 << 20) / bytes, 30, 300);
         ++i) {
      const muster::Instant start = muster::MonotonicNow();
      ways[i % 2](data);
      times[i % 2].push_back(
          absl::ToDoubleMicroseconds(muster::MonotonicNow() - start));
    }
    for (const int way : {0, 1}) {
      std::ranges::sort(times[way]);
      if (comm.rank() != 0) continue;
      std::cout << (way == 0 ? "muster_" : "direct_") << bytes << " "
                << times[way][times[way].size() / 2] << "\n";
    }
  }
  CHECK_OK(comm.Close());
}
