// Addresses and environments, as people and schedulers write them.
#include "client/launch.h"
#include "tests/support/cluster.h"
#include "wire/endpoint.h"
#include "wire/text.h"

namespace muster::testing {
namespace {

TEST(Address, IsAcceptedAsPeopleTypeIt) {
  for (const char* text : {"head", "head:29450", " head:29450\r\n",
                           "\"head:29450\"", "head: 29450", "tcp://head:29450",
                           "HTTP://head:29450/", "muster://head"}) {
    EXPECT_EQ(wire::ParseEndpoint(text).value().ToString(), "head:29450")
        << text;
  }
  for (const char* text : {"::1", "[::1]", "[::1]:29450"}) {
    EXPECT_EQ(wire::ParseEndpoint(text).value().ToString(), "[::1]:29450")
        << text;
  }
  EXPECT_EQ(wire::ParseEndpoints("a:1, b:2,").value().size(), 2);
}

TEST(Address, NamesWhatIsWrong) {
  for (const auto& [text, cause] : Variables{{"", "empty"},
                                             {"head:", "the port"},
                                             {"head:70000", "the port"},
                                             {"head:0", "port 0"},
                                             {":80", "no host"},
                                             {"29450", "needs a host"},
                                             {"he ad:1", "not a host"},
                                             {"[head]:1", "IPv6"}}) {
    EXPECT_THAT(wire::ParseEndpoints(text),
                Fails(StatusCode::kInvalidArgument, cause))
        << text;
  }
}

TEST(Address, IsLoopbackOnlyByNumberOrAsLocalhost) {
  for (const char* host : {"127.0.0.1", "127.9.8.7", "::1", "LocalHost"}) {
    EXPECT_TRUE(wire::IsLoopback(host)) << host;
  }
  for (const char* host : {"127.a.example", "127.0.0.1.example", "128.0.0.1",
                           "localhost.example", "0.0.0.0", ""}) {
    EXPECT_FALSE(wire::IsLoopback(host)) << host;
  }
}

TEST(Text, StaysOneLineOfValidUtf8) {
  EXPECT_EQ(wire::Quote("é\n\x1b[2J\xff"), R"("é\x0a\x1b[2J\xff")");
}

absl::StatusOr<internal::Launch> Resolve(Variables variables,
                                         const JoinOptions& options = {}) {
  variables.emplace("MUSTER_COORDINATOR", "head");
  return internal::ResolveLaunch(
      options, [&](const std::string& name) { return variables[name]; });
}

Variables SlurmStep() {
  return {{"SLURM_JOB_ID", "77"},
          {"SLURM_STEP_ID", "2"},
          {"SLURM_PROCID", "3"},
          {"SLURM_STEP_NUM_TASKS", "8"},
          {"SLURM_NTASKS", "64"},
          {"SLURM_TASKS_PER_NODE", "2(x3),1"},
          {"SLURM_NODELIST", "a,b[007,009],c"}};
}

TEST(Environment, GivesJobSizeAndRankAndSaysWhence) {
  const Variables ranked = {{"RANK", "1"}, {"WORLD_SIZE", "4"}};
  const std::pair<Variables, std::string> cases[] = {
      {ranked, R"(job "default", size 4, rank 1 from RANK and WORLD_SIZE)"},
      {Merge(ranked, {{"MUSTER_SLOT", "5:0:0"}, {"MUSTER_JOB", "x"}}),
       R"(job "x" from muster run)"},
      {Merge(ranked, {{"TORCHELASTIC_RUN_ID", "r"}}),
       R"(job "torchrun-r", size 4, rank 1 from torchrun)"},
      {SlurmStep(), R"(job "slurm-77.2", size 8, rank 3 from Slurm)"},
      {Merge(SlurmStep(), {{"MUSTER_JOB", "x"}}),
       R"(job "x@slurm-77.2", size 8, rank 3 from Slurm)"},
      {Merge(SlurmStep(), Merge(ranked, {{"TORCHELASTIC_RUN_ID", "none"}})),
       R"(job "slurm-77", size 4, rank 1 from torchrun)"},
      {{{"OMPI_COMM_WORLD_RANK", "2"},
        {"OMPI_COMM_WORLD_SIZE", "3"},
        {"PMIX_NAMESPACE", "n"}},
       R"(job "mpi-n", size 3, rank 2 from Open MPI)"},
      {{{"PMI_RANK", "0"}, {"PMI_SIZE", "2"}, {"MPI_LOCALRANKID", "0"}},
       R"(job "default", size 2, rank 0 from MPICH)"},
      {{{"JOB_COMPLETION_INDEX", "5"},
        {"HOSTNAME", "train-5"},
        {"WORLD_SIZE", "6"}},
       R"(job "k8s-train", size 6, rank 5 from Kubernetes)"}};
  for (const auto& [variables, note] : cases) {
    EXPECT_EQ(Resolve(variables).value().note, note);
  }
}

TEST(Environment, AnAllocationOrAShellIsNoSlurmStep) {
  for (const Variables& change : std::vector<Variables>{
           {{"SLURM_STEP_ID", ""}, {"SLURM_STEP_NUM_TASKS", ""}},
           {{"SLURM_STEP_ID", "4294967290"}},
           {{"SLURM_PTY_PORT", "1234"}}}) {
    const v1::Join join = Resolve(Merge(SlurmStep(), change)).value().join;
    EXPECT_FALSE(join.has_rank());
    EXPECT_EQ(join.config().max_size(), 0);
  }
}

TEST(Environment, IsBeatenByArguments) {
  const Variables variables = Merge(SlurmStep(), {{"MUSTER_SLOT", "5:0:0"}});
  const internal::Launch launch =
      Resolve(variables, {.coordinator = "other", .job = "side"}).value();
  EXPECT_EQ(launch.coordinator, "other");
  EXPECT_EQ(launch.join.job(), "side");
  EXPECT_FALSE(launch.join.has_rank() || launch.join.has_slot());
  EXPECT_EQ(Resolve(SlurmStep(), {.rank = 0}).value().join.rank(), 0);
}

TEST(Environment, BadValuesAreNamed) {
  EXPECT_THAT(Resolve({{"RANK", "one"}}),
              Fails(StatusCode::kInvalidArgument, "RANK is \"one\""));
  EXPECT_THAT(Resolve({{"RANK", "4"}, {"WORLD_SIZE", "4"}}),
              Fails(StatusCode::kInvalidArgument, "rank 4 is out of range"));
  EXPECT_THAT(Resolve({}, {.size = 2'000'000}),
              Fails(StatusCode::kResourceExhausted, "1048576"));
  EXPECT_THAT(
      Resolve({}, {.job = std::string(257, 'x')}),
      Fails(StatusCode::kResourceExhausted, "257 bytes; the limit is 256"));
  EXPECT_THAT(
      Resolve({{"MUSTER_COORDINATOR", ""}}),
      Fails(StatusCode::kFailedPrecondition, "muster run .*muster serve"));
}

}  // namespace
}  // namespace muster::testing
