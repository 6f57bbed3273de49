// Runs conformance.cc, and the examples of docs/collectives.md, on each
// backend.
#include <tuple>

#include "absl/strings/str_cat.h"
#include "tests/support/cluster.h"
#include "wire/environment.h"

namespace muster::testing {
namespace {

class Backends : public ::testing::TestWithParam<std::tuple<std::string, int>> {
 protected:
  void Run(const std::string& program) {
    const auto& [backend, size] = GetParam();
    Variables variables = {{"BACKEND", backend}};
    if (backend == "fake_nccl") {
      if (FakeGpu().empty()) GTEST_SKIP() << "built without NCCL";
      variables = Merge(FakeGpu(), {{"BACKEND", "nccl"}});
    } else if (backend == "nccl") {
      if (const std::string why = WhyNoGpu(); !why.empty()) GTEST_SKIP() << why;
      variables = Merge(variables, RealGpu());
    } else if (!HasBackend(backend)) {
      GTEST_SKIP() << "built without " << backend;
    }
    Command launcher = {kMuster, "run", "--heartbeat=300ms", "-n",
                        absl::StrCat(size)};
    std::optional<Daemon> daemon;
    if (backend != "mpi" && !wire::GetEnv("RELAY").empty()) {
      variables = Merge(daemon.emplace(Command{"--heartbeat=300ms"}).Direct(),
                        variables);
    }
    if (backend == "mpi") {
      daemon.emplace();
      const std::string folder = NewFolder();
      variables =
          Merge(daemon->Environment(),
                {{"BACKEND", "mpi"},
                 {"HOME", folder},
                 // Open MPI names files by pid, and sandboxes share pids.
                 {"OMPI_MCA_btl_vader_backing_directory", folder},
                 {"OMPI_MCA_orte_tmpdir_base", folder}});
      launcher = {wire::GetEnv("MPIRUN"),
                  "--allow-run-as-root",
                  "--oversubscribe",
                  "--bind-to",
                  "none",
                  "--mca",
                  "btl",
                  "self,vader",
                  "--mca",
                  "pml",
                  "ob1",
                  "-n",
                  absl::StrCat(size)};
    }
    Process job(Join(launcher, {program, "--gtest_brief=1"}), variables);
    EXPECT_EQ(job.Wait(), 0);
    for (int rank = 0; rank < size; ++rank) job.Await("[  PASSED  ]");
  }
};

TEST_P(Backends, Conform) { Run("tests/conformance"); }

class TwoRanks : public Backends {};

TEST_P(TwoRanks, GiveTheResultsInTheReference) {
  Run("tests/reference_examples");
}

std::string Name(const ::testing::TestParamInfo<Backends::ParamType>& info) {
  return absl::StrCat(std::get<0>(info.param), "_", std::get<1>(info.param));
}

auto All() {
  return ::testing::Values("builtin", "gloo", "mpi", "fake_nccl", "nccl");
}

INSTANTIATE_TEST_SUITE_P(
    , Backends, ::testing::Combine(All(), ::testing::Values(1, 2, 3, 4)), Name);
INSTANTIATE_TEST_SUITE_P(Eight, Backends,
                         ::testing::Combine(::testing::Values("nccl"),
                                            ::testing::Values(8)),
                         Name);
INSTANTIATE_TEST_SUITE_P(, TwoRanks,
                         ::testing::Combine(All(), ::testing::Values(2)), Name);

}  // namespace
}  // namespace muster::testing
