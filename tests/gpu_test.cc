// Recovery and init on real NCCL, with all ranks on one GPU if need be. Each
// test skips where there is none, and runs on the fake as well, so that it
// cannot rot.
#include <dlfcn.h>

#include <algorithm>
#include <csignal>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/support/cluster.h"
#include "wire/clock.h"
#include "wire/environment.h"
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

// A function of the NCCL or the driver that muster has loaded.
template <typename Function>
Function* Loaded(const std::string& name) {
  std::string path = wire::GetEnv("MUSTER_NCCL_LIBRARY");
  if (name.starts_with("cu")) path = wire::GetEnv("MUSTER_CUDA_LIBRARY");
  if (path.empty()) {
    path = name.starts_with("cu") ? "libcuda.so.1" : "libnccl.so.2";
  }
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD);
  return reinterpret_cast<Function*>(dlsym(library, name.c_str()));
}

void InitInEachWay() {
  setenv("NCCL_HOSTID", absl::StrCat(getpid()).c_str(), 1);
  const Worker worker = Worker::Join().value();
  const Group world = worker.world();
  // With 3, the two ids serve 2 ranks each, and with 1 each rank mints its own.
  for (const int ranks_per_id : {3, 1}) {
    Communicator comm =
        Communicator::Create(world, "nccl", {.ranks_per_id = ranks_per_id})
            .value();
    ASSERT_OK(CheckedSum(comm));
    ASSERT_OK(comm.Close());
  }

  Communicator copier = Communicator::Create(world, "nccl").value();
  ncclComm* raw = CreateNcclComm(world, copier.device()).value();
  std::vector<int> values = {world.rank() + 1};
  const Buffer data = copier.Allocate(DataType::kInt32, {1}).value();
  ASSERT_OK(copier.Copy(values, data));
  void* context = nullptr;
  ASSERT_EQ(Loaded<int(void**, int)>("cuDevicePrimaryCtxRetain")(
                &context, copier.device()),
            0);
  ASSERT_EQ(Loaded<int(void*)>("cuCtxPushCurrent_v2")(context), 0);
  constexpr int kNcclInt32 = 2;
  constexpr int kNcclSum = 0;
  auto* all_reduce =
      Loaded<int(void*, void*, size_t, int, int, ncclComm*, Stream)>(
          "ncclAllReduce");
  ASSERT_EQ(all_reduce(data.data(), data.data(), 1, kNcclInt32, kNcclSum, raw,
                       nullptr),
            0);
  ASSERT_OK(copier.Copy(data, values));
  EXPECT_EQ(values[0], kSize * (kSize + 1) / 2);
  EXPECT_EQ(Loaded<int(ncclComm*)>("ncclCommDestroy")(raw), 0);
  ASSERT_OK(copier.Close());
}

void RunInits(const Variables& variables) {
  if (Role() == "worker") {
    InitInEachWay();
    return;
  }
  Process job(Join({kMuster, "run", "-n", absl::StrCat(kSize)}, ThisTest()),
              Merge(variables, {{"ROLE", "worker"}}));
  EXPECT_EQ(job.Wait(), 0);
}

TEST(Init, FromSeveralIdsAndRawOnRealNccl) {
  const std::string why = Role().empty() ? WhyNoGpu() : "";
  if (!why.empty()) GTEST_SKIP() << why;
  RunInits(RealGpu());
}

TEST(Init, FromSeveralIdsAndRawOnTheFake) {
  if (FakeGpu().empty()) GTEST_SKIP() << "the fake NCCL is not here";
  RunInits(FakeGpu());
}

}  // namespace
}  // namespace muster::testing
