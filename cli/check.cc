// muster-check: a worker that joins, builds a communicator and verifies an
// all-reduce.
#include <cstdio>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "cli/flags.h"
#include "cli/sweep.h"
#include "muster/muster.h"
#include "transport/grpc_carrier.h"
#include "wire/clock.h"
#include "wire/environment.h"
#include "wire/error.h"
#include "wire/limits.h"

namespace muster::cli {
namespace {

void Say(const std::string& line) {
  std::fputs((line + "\n").c_str(), stdout);
  std::fflush(stdout);
}

// NCCL's refusals are the same on all ranks, so all choose alike.
absl::StatusOr<Communicator> Choose(const Group& world,
                                    const std::string& backend) {
  if (!backend.empty()) return Communicator::Create(world, backend);
  absl::StatusOr<Communicator> comm = Communicator::Create(world, "nccl");
  std::string why = "each rank has a GPU";
  if (absl::IsFailedPrecondition(comm.status()) ||
      absl::IsNotFound(comm.status())) {
    why = absl::StrCat("NCCL is not usable: ", comm.status().message());
    comm = Communicator::Create(world);
  }
  if (comm.ok() && world.rank() == 0) {
    Say(absl::StrCat("using ", comm->backend(), " because ", why));
  }
  return comm;
}

// Element i of rank r is (r + 1) * (i + 1). Returns the sum of the first.
absl::StatusOr<int64_t> VerifyAllReduce(Communicator& comm) {
  constexpr int64_t kCount = 4096;
  std::vector<int64_t> values(kCount);
  for (int64_t i = 0; i < kCount; ++i) values[i] = (comm.rank() + 1) * (i + 1);
  MUSTER_ASSIGN_OR_RETURN(const Buffer data,
                          comm.Allocate(DataType::kInt64, {kCount}));
  MUSTER_RETURN_IF_ERROR(comm.Copy(values, data));
  MUSTER_RETURN_IF_ERROR(comm.AllReduce(data, ReduceOp::kSum).Wait());
  MUSTER_RETURN_IF_ERROR(comm.Copy(data, values));
  const int64_t sum = int64_t{comm.size()} * (comm.size() + 1) / 2;
  for (int64_t i = 0; i < kCount; ++i) {
    if (values[i] == sum * (i + 1)) continue;
    return absl::DataLossError(absl::StrCat("element ", i,
                                            " of the all-reduce is ", values[i],
                                            ", not ", sum * (i + 1)));
  }
  return values[0];
}

absl::Status Check(Worker& worker, const std::string& backend, bool sweep,
                   Instant start) {
  const auto lap = [&start] {
    const Instant now = MonotonicNow();
    return absl::ToDoubleMilliseconds(now - std::exchange(start, now));
  };
  const double join = lap();
  MUSTER_ASSIGN_OR_RETURN(Communicator comm, Choose(worker.world(), backend));
  const double create = lap();
  MUSTER_ASSIGN_OR_RETURN(const int64_t sum, VerifyAllReduce(comm));
  Say(absl::StrFormat(
      "rank %d of %d, host %s, %s on %s: sum %d verified "
      "(join %.1f ms, communicator %.1f ms, all-reduce %.1f ms)",
      comm.rank(), comm.size(), wire::HostName(), comm.backend(),
      comm.device() == kHost ? "CPU" : absl::StrCat("GPU ", comm.device()), sum,
      join, create, lap()));
  if (sweep) MUSTER_RETURN_IF_ERROR(Sweep(comm));
  return comm.Close();
}

int Main(int argc, char** argv) {
  CLI::App app("Joins a job, builds a communicator and verifies an all-reduce.",
               "muster-check");
  Describe(app, "muster run --nproc-per-node 8 muster-check --backend nccl");
  JoinOptions options;
  absl::Duration timeout = wire::kJoinTimeout;
  std::string backend;
  bool sweep = false;
  app.add_option(
      "--backend", backend,
      "nccl, gloo, mpi or builtin; else NCCL if each rank has a GPU");
  app.add_flag("--sweep", sweep, "Print latency and bus bandwidth by size");
  AddCoordinator(app, options.coordinator);
  app.add_option("--job", options.job, "The job's name");
  app.add_option("--size", options.size, "The number of ranks");
  app.add_option("--rank", options.rank, "Else the coordinator assigns one");
  AddDuration(app, "--timeout", timeout, "For each phase");
  AddSecurity(app, options.credential, options.insecure);
  CLI11_PARSE(app, argc, argv);
  options.timeout = options.call_timeout = timeout;

  transport::PollGrpcDirectly();
  transport::QuietGrpcLogs();
  const Instant start = MonotonicNow();
  absl::StatusOr<Worker> worker = Worker::Join(options);
  if (absl::IsOutOfRange(worker.status())) return 0;  // An unneeded spare.
  if (!worker.ok()) return Exit(worker.status());
  const absl::Status status = Check(*worker, backend, sweep, start);
  const int code = Exit(status);
  worker->Leave(status).IgnoreError();
  return code;
}

}  // namespace
}  // namespace muster::cli

int main(int argc, char** argv) { return muster::cli::Main(argc, argv); }
