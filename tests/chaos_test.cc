// Kills, stops and cuts off real workers at random moments. FAULTS and SEED
// choose other runs than the usual one.
#include <csignal>
#include <map>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "tests/support/cluster.h"
#include "tests/support/network.h"
#include "wire/environment.h"
#include "wire/error.h"

namespace muster::testing {
namespace {

using absl::StrCat;

constexpr int kSize = 4;

int Setting(const std::string& name, int otherwise) {
  const std::string text = wire::GetEnv(name);
  return text.empty() ? otherwise : std::stoi(text);
}

// Builds communicators and checks sums until something fails. Init takes about
// as long as the collectives, so faults fall in both.
absl::Status Compute(Worker& worker, const std::string& backend) {
  const Group world = worker.world();
  Say(StrCat("holds ", world.generation(), "/", world.rank()));
  for (int64_t step = 0;; ++step) {
    MUSTER_ASSIGN_OR_RETURN(Communicator comm,
                            Communicator::Create(world, backend));
    for (const int64_t count : {1, 1000, 100'000, 1}) {
      std::vector<int64_t> data(count, step + world.rank());
      MUSTER_ASSIGN_OR_RETURN(const Buffer buffer,
                              comm.Allocate(DataType::kInt64, {count}));
      MUSTER_RETURN_IF_ERROR(comm.Copy(data, buffer));
      MUSTER_RETURN_IF_ERROR(comm.AllReduce(buffer, ReduceOp::kSum).Wait());
      MUSTER_RETURN_IF_ERROR(comm.Copy(buffer, data));
      if (std::ranges::count(data, kSize * step + kSize * (kSize - 1) / 2) !=
          count) {
        return absl::DataLossError("a wrong sum");
      }
    }
    MUSTER_RETURN_IF_ERROR(comm.Close());
    if (world.rank() == 0) Say("*");
  }
}

[[noreturn]] void BeAWorker(const std::string& backend) {
  absl::StatusOr<Worker> worker = Worker::Join();
  absl::Status status = worker.status();
  while (status.ok()) {
    status = Compute(*worker, backend);
    if (IsMemberLost(status)) status = worker->Rejoin().status();
  }
  Say(StrCat("ended: ", status.ToString()));
  _exit(1);
}

class Chaos : public ::testing::TestWithParam<std::string> {
 protected:
  struct Host {
    std::unique_ptr<Proxy> proxy;
    std::unique_ptr<Process> process;
  };

  void Start(Host& host) {
    if (host.proxy == nullptr) {
      host.proxy = std::make_unique<Proxy>(daemon_->port());
    }
    host.process = std::make_unique<Process>(
        ThisTest(), Merge(Merge(daemon_->Environment(kSize), FakeGpu()),
                          {{"ROLE", "worker"},
                           {"MUSTER_COORDINATOR", host.proxy->address()}}));
  }

  // Ends the host's process, and checks what it said.
  void Retire(Host& host) {
    host.process->Signal(SIGKILL);
    EXPECT_THAT(host.process->Wait(), ::testing::AnyOf(-SIGKILL, 1));
    const std::string output = host.process->output();
    for (const std::string_view line : absl::StrSplit(output, '\n')) {
      if (line.starts_with("ended: ")) {
        EXPECT_THAT(line, HasSubstr("this member is out"));
      }
      if (line.starts_with("holds ")) {
        EXPECT_EQ(++holders_[std::string(line)], 1) << line;
      }
    }
  }

  // Blocks until the job has completed two more cycles.
  void AwaitProgress() {
    for (int i = 0; i < 2; ++i) {
      const auto cycles = [&] {
        size_t count = 0;
        for (Host& host : hosts_) {
          count += std::ranges::count(host.process->output(), '*');
        }
        return count;
      };
      const size_t before = cycles();
      PollUntil([&] { return cycles() > before; });
    }
  }

  void Strike(Host& host) {
    switch (random_() % 5) {
      case 0:  // Long enough to be evicted, and then to learn of it.
        host.process->Pause();
        daemon_->process().Await(
            StrCat("(pid ", host.process->pid(), ") was silent"));
        host.process->Signal(SIGCONT);
        EXPECT_THAT(host.process->Await("ended: "),
                    HasSubstr("this member is out"));
        Retire(host);
        Start(host);
        break;
      case 1:
        host.process->Pause();
        host.process->Signal(SIGCONT);
        host.proxy->Cut();
        break;
      case 2:  // A second death, during the re-formation.
        Retire(hosts_[1]);
        daemon_->process().Await(
            StrCat("(pid ", hosts_[1].process->pid(), ") closed"));
        Start(hosts_[1]);
        [[fallthrough]];
      default:
        Retire(host);
        Start(host);
    }
  }

  void SetUp() override {
    if (Role() == "worker") BeAWorker(GetParam());
    daemon_.emplace(Impatient());
  }

  std::optional<Daemon> daemon_;
  std::array<Host, kSize> hosts_;
  std::map<std::string, int> holders_;
  std::mt19937 random_{static_cast<uint32_t>(Setting("SEED", 1))};
};

TEST_P(Chaos, NoHangNoWrongSumNoSharedRankAndNoGrowth) {
  if (GetParam() == "nccl" ? FakeGpu().empty() : !HasBackend(GetParam())) {
    GTEST_SKIP() << "built without " << GetParam();
  }
  for (Host& host : hosts_) Start(host);
  AwaitProgress();
  // Host 0 is spared, so that what it leaks adds up. Its counts swing as
  // communicators come and go, so the lowest of some samples is compared.
  const auto usage = [](pid_t pid, const char* what) {
    int lowest = INT_MAX;
    for (int i = 0; i < 50; ++i, absl::SleepFor(absl::Milliseconds(5))) {
      lowest = std::min(lowest, CountInProc(pid, what));
    }
    return lowest;
  };
  std::map<std::pair<pid_t, const char*>, int> before;
  for (const pid_t pid : {hosts_[0].process->pid(), daemon_->process().pid()}) {
    for (const char* what : {"task", "fd"}) {
      before[{pid, what}] = usage(pid, what);
    }
  }
  for (int fault = Setting("FAULTS", 15); fault > 0 && !HasFailure(); --fault) {
    absl::SleepFor(
        absl::Microseconds(random_() % 100'000));  // Picks the moment.
    Strike(hosts_[1 + random_() % (kSize - 1)]);
    AwaitProgress();
  }
  constexpr int kSwing = 4;
  for (const auto& [key, count] : before) {
    PollUntil([&] { return usage(key.first, key.second) <= count + kSwing; });
  }
  for (Host& host : hosts_) {
    EXPECT_THAT(host.process->output(), Not(HasSubstr("ended: ")));
  }
  for (Host& host : hosts_) Retire(host);
}

INSTANTIATE_TEST_SUITE_P(, Chaos, ::testing::Values("gloo", "nccl"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace muster::testing
