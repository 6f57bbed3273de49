// Recovery on real NCCL, with all ranks on one GPU if need be. It skips where
// there is none, and runs on the fake as well, so that it cannot rot.
#include <algorithm>
#include <csignal>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/support/cluster.h"
#include "wire/clock.h"
#include "wire/error.h"

namespace muster::testing {
namespace {

constexpr int kSize = 4;

absl::Status CheckedSum(Communicator& comm) {
  std::vector<int> values(1000, comm.rank() + 1);
  MUSTER_ASSIGN_OR_RETURN(const Buffer data,
                          comm.Allocate(DataType::kInt32, {1000}));
  MUSTER_RETURN_IF_ERROR(comm.Copy(values, data));
  MUSTER_RETURN_IF_ERROR(comm.AllReduce(data, ReduceOp::kSum).Wait());
  MUSTER_RETURN_IF_ERROR(comm.Copy(data, values));
  EXPECT_THAT(values, ::testing::Each(kSize * (kSize + 1) / 2));
  return absl::OkStatus();
}

// In each generation the last rank dies while the others are in an all-reduce.
void Survive(uint64_t deaths) {
  setenv("NCCL_HOSTID", absl::StrCat(getpid()).c_str(), 1);
  absl::StatusOr<Worker> worker = Worker::Join();
  if (absl::IsOutOfRange(worker.status())) return;
  ASSERT_OK(worker);
  for (Instant notice = kNever;;) {
    const Group world = worker->world();
    Communicator comm = Communicator::Create(world, "nccl").value();
    ASSERT_OK(CheckedSum(comm));
    if (world.rank() == 0 && notice != kNever) {
      Say(absl::StrCat("recovered in ms: ",
                       absl::ToDoubleMilliseconds(MonotonicNow() - notice)));
    }
    ASSERT_OK(world.Barrier());
    if (world.generation() > deaths) return;
    if (world.rank() == kSize - 1) raise(SIGKILL);
    ASSERT_THAT(CheckedSum(comm), Fails(StatusCode::kAborted, "SIGKILL"));
    notice = MonotonicNow();
    ASSERT_OK(worker->Rejoin());
  }
}

void RunRecoveries(int deaths, const Variables& variables) {
  if (Role() == "worker") {
    Survive(deaths);
    return;
  }
  Process job(
      Join({kMuster, "run", "-n", absl::StrCat(kSize + 1), "--spares=1",
            "--on-failure=replace", absl::StrCat("--max-restarts=", deaths)},
           ThisTest()),
      Merge(variables, {{"ROLE", "worker"}}));
  std::vector<double> times;
  times.reserve(deaths);
  for (int i = 0; i < deaths; ++i) {
    times.push_back(std::stod(job.Await("recovered in ms: ")));
  }
  EXPECT_EQ(job.Wait(), 0);
  std::ranges::sort(times);
  Say(absl::StrCat("from the notice to a good all-reduce: median ",
                   times[deaths / 2], " ms, longest ", times.back(), " ms"));
}

TEST(Recovery, AHundredTimesOnRealNccl) {
  const std::string why = Role().empty() ? WhyNoGpu() : "";
  if (!why.empty()) GTEST_SKIP() << why;
  RunRecoveries(100, RealGpu());
}

TEST(Recovery, TenTimesOnTheFake) {
  if (FakeGpu().empty()) GTEST_SKIP() << "the fake NCCL is not here";
  RunRecoveries(10, FakeGpu());
}

}  // namespace
}  // namespace muster::testing
