// What torchrun's flags and Slurm's variables come to, and how output is
// merged.
#include <filesystem>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "agent/console.h"
#include "agent/devices.h"
#include "agent/request.h"
#include "tests/support/cluster.h"

namespace muster::testing {
namespace {

using agent::LaunchOptions;
using agent::LaunchRequest;

absl::StatusOr<LaunchOptions> Interpret(LaunchRequest request,
                                        Variables variables = {}) {
  std::vector<std::string> notes;
  if (request.options.command.empty()) request.options.command = {"true"};
  return agent::Interpret(
      request, [&](const std::string& name) { return variables[name]; }, notes);
}

Variables Step(const Variables& changes) {
  return Merge({{"SLURM_JOB_ID", "12"},
                {"SLURM_STEP_ID", "0"},
                {"SLURM_STEP_NUM_TASKS", "7"},
                {"SLURM_PROCID", "6"},
                {"SLURM_NODEID", "3"},
                {"SLURM_LOCALID", "0"},
                {"SLURM_STEP_NODELIST", "n[1-7]"},
                {"SLURM_STEP_TASKS_PER_NODE", "1(x7)"}},
               changes);
}

TEST(Slurm, AStepNeedsNoFlags) {
  const LaunchOptions options =
      Interpret({}, Step({{"SLURM_GPUS_ON_NODE", "8"}})).value();
  EXPECT_EQ(options.job, "slurm-12.0");
  EXPECT_EQ(options.max_hosts, 7);
  EXPECT_EQ(options.host_rank, 6);
  EXPECT_EQ(options.processes, 8);
  EXPECT_NE(options.endpoint.value().port,
            Interpret({}, Step({{"SLURM_STEP_ID", "1"}}))
                .value()
                .endpoint.value()
                .port);
  EXPECT_EQ(
      Interpret({}, Step({{"SLURM_STEP_ID", "4294967291"}})).value().max_hosts,
      1);
}

TEST(Slurm, TheFirstHostKeepsItsZerosAndBadTextIsAnError) {
  const auto first = [](const char* list) {
    return Interpret({}, Step({{"SLURM_STEP_NODELIST", list}}));
  };
  EXPECT_EQ(first("a,b[007,009],c").value().endpoint.value().host, "a");
  EXPECT_EQ(first("b[007,009],c").value().endpoint.value().host, "b007");
  EXPECT_EQ(first("n[08-11]").value().endpoint.value().host, "n08");
  EXPECT_EQ(first("r[0-1]x[0-1]").value().endpoint.value().host, "r0x0");
  for (const char* bad : {"", "n[1-", "n[]", "n]"}) {
    EXPECT_THAT(first(bad),
                Fails(StatusCode::kInvalidArgument, "SLURM_STEP_NODELIST"));
  }
}

TEST(Slurm, EachNodeGetsItsOwnCountOfTasks) {
  const auto on = [](const char* list, const char* node) {
    return Interpret({}, Step({{"SLURM_STEP_TASKS_PER_NODE", list},
                               {"SLURM_NODEID", node}}));
  };
  EXPECT_EQ(on("4(x2)", "1").value().local_size, 4);
  EXPECT_EQ(on("2(x3),5", "2").value().local_size, 2);
  EXPECT_EQ(on("2(x3),5", "3").value().local_size, 5);
  EXPECT_THAT(on("4(x2)", "2"),
              Fails(StatusCode::kInvalidArgument, "TASKS_PER_NODE"));
}

TEST(Flags, GiveTorchrunsEndpointsAndTimeouts) {
  EXPECT_EQ(Interpret({.nnodes = "2", .master_addr = "h"})
                .value()
                .endpoint.value()
                .ToString(),
            "h:29500");
  const LaunchOptions options =
      Interpret({.nnodes = "1:4",
                 .rdzv_backend = "c10d",
                 .rdzv_endpoint = "h",
                 .rdzv_conf = "keep_alive_max_attempt=4, "
                              "keep_alive_interval=2,join_timeout=9"})
          .value();
  EXPECT_EQ(options.endpoint.value().ToString(), "h:29400");
  EXPECT_EQ(options.timing.silence, absl::Seconds(8));
  EXPECT_EQ(options.join_timeout, absl::Seconds(9));
  EXPECT_FALSE(Interpret({.rdzv_endpoint = "localhost:0"}).value().endpoint);
}

TEST(Flags, ThatMakeNoSenseAreNamed) {
  const std::pair<LaunchRequest, const char*> cases[] = {
      {{.nnodes = "3:2"}, "--nnodes"},
      {{.nproc_per_node = "0"}, "--nproc-per-node"},
      {{.nnodes = "2", .rdzv_endpoint = "h:0"}, "port"},
      {{.rdzv_conf = "timeout=soon"}, "timeout"},
      {{.module = true, .no_python = true}, "--module"},
      {{.max_restarts = "3x"}, "--max-restarts"},
      {{.tee = "0:4"}, "--tee"},
      {{.signals = "SIGNONE"}, "--signals"}};
  for (const auto& [request, text] : cases) {
    EXPECT_THAT(Interpret(request), Fails(StatusCode::kInvalidArgument, text));
  }
}

TEST(Flags, OnlyAScriptRunsUnderPython) {
  const std::string folder = NewFolder();
  const auto first_word = [&](const std::string& name,
                              const std::string& contents) {
    std::ofstream(folder + name) << contents;
    return Interpret({.options = {.command = {folder + name}}},
                     {{"PYTHON_EXEC", "py"}})
        .value()
        .command[0];
  };
  EXPECT_EQ(first_word("/a.py", ""), "py");
  EXPECT_EQ(first_word("/b", "import os\n"), "py");
  EXPECT_EQ(first_word("/c", "#!/usr/bin/env python3\n"), "py");
  EXPECT_EQ(first_word("/d", "#!/bin/sh\npython x\n"), folder + "/d");
  EXPECT_EQ(first_word("/e", "\177ELF"), folder + "/e");
  EXPECT_THAT(Interpret({.options = {.command = {"a.b", "-x"}}, .module = true},
                        {{"PYTHON_EXEC", "py"}})
                  .value()
                  .command,
              ElementsAre("py", "-u", "-m", "a.b", "-x"));
}

TEST(Numa, EachModeGivesItsProcessors) {
  // One socket of two nodes, each with two cores of two threads, and their
  // caches.
  const std::string sys = NewFolder();
  const auto put = [&](const std::string& path, const std::string& text) {
    std::filesystem::create_directories(
        std::filesystem::path(sys + path).parent_path());
    std::ofstream(sys + path) << text << "\n";
  };
  for (const char* gpu : {"a", "b", "c"}) {
    put(absl::StrCat("/bus/pci/devices/", gpu, "/local_cpulist"),
        gpu[0] == 'c' ? "2-3,6-7" : "0-1,4-5");
  }
  for (int cpu = 0; cpu < 8; ++cpu) {
    const std::string folder = absl::StrCat("/devices/system/cpu/cpu", cpu);
    put(folder + "/topology/core_siblings_list", "0-7");
    for (const char* file :
         {"/topology/thread_siblings_list", "/cache/index3/shared_cpu_list"}) {
      put(folder + file, absl::StrCat(cpu % 4, ",", cpu % 4 + 4));
    }
  }
  using Cpus = std::vector<std::vector<int>>;
  const auto near = [&](const char* mode) {
    return agent::CpusNear({"a", "b", "c"}, mode, {0, 1, 2, 3, 4, 5, 6}, sys)
        .value();
  };
  EXPECT_EQ(near("node"), (Cpus{{0, 1, 4, 5}, {0, 1, 4, 5}, {2, 3, 6}}));
  EXPECT_EQ(near("socket"), Cpus(3, {0, 1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(near("exclusive"), (Cpus{{0, 4}, {1, 5}, {2, 6, 3}}));
  EXPECT_EQ(near("core-complex"), (Cpus{{0, 4}, {1, 5}, {2, 6}}));
  EXPECT_THAT(agent::CpusNear({"c"}, "node", {0}, sys),
              Fails(StatusCode::kInvalidArgument, "GPU 0"));
}

class Console : public ::testing::Test {
 protected:
  // Returns what is written.
  std::string At(int ms, agent::Console::Stream& stream,
                 std::string_view text) {
    if (!text.empty()) {
      agent::Console::Add(stream, text, absl::Milliseconds(ms));
    }
    console_.Flush(absl::Milliseconds(ms));
    return std::exchange(written_, "");
  }

  std::string written_;
  agent::Console console_{
      [this](int, std::string_view text) { written_ += text; }};
  agent::Console::Stream& a_ = *console_.Open(1, "a:");
  agent::Console::Stream& b_ = *console_.Open(1, "b:");
};

TEST_F(Console, KeepsALineWholeThatIsWrittenSlowly) {
  EXPECT_EQ(At(0, a_, "one\ntw"), "a:one\n");
  EXPECT_EQ(At(100, a_, ""), "a:tw");
  EXPECT_EQ(At(200, b_, "other\n"), "");
  EXPECT_EQ(At(900, a_, "o\n"), "o\nb:other\n");
}

TEST_F(Console, ShowsAPromptAndDoesNotLetItHoldUpOthersForLong) {
  At(0, a_, "(Pdb) ");
  EXPECT_EQ(At(100, b_, "other\n"), "a:(Pdb) ");
  EXPECT_EQ(At(1100, b_, ""), "\nb:other\n");
}

TEST_F(Console, RedrawsProgressBarsInPlace) {
  At(0, a_, "\r1%");
  EXPECT_EQ(At(100, a_, "\r2%"), "\ra:1%\ra:2%");
  At(200, b_, "\r7%");
  EXPECT_EQ(At(300, b_, ""), "\rb:7%");
  EXPECT_EQ(At(300, a_, "line\n"), "\na:line\n");
}

TEST_F(Console, WaitsForTheRestOfALineThatABufferHasCut) {
  EXPECT_EQ(At(0, a_, std::string(4094, '\n') + "cu").size(), 3 * 4094);
  EXPECT_EQ(At(60'000, b_, "other\n"), "b:other\n");
  EXPECT_EQ(At(90'000, a_, "t\n"), "a:cut\n");
}

}  // namespace
}  // namespace muster::testing
