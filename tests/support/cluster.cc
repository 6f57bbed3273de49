#include "tests/support/cluster.h"

#include <filesystem>
#include <fstream>
#include <optional>
#include <sstream>
#include <thread>

#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "agent/relay.h"
#include "transport/credential.h"
#include "wire/clock.h"
#include "wire/environment.h"

namespace muster::testing {
namespace {

std::string NewCredential() {
  std::string path = NewFolder() + "/credential.pem";
  EXPECT_OK(transport::CreateCredential(path));
  return path;
}

}  // namespace

Daemon::Daemon(const Command& flags, const std::string& listen,
               const Command& wrapper)
    : credential_(NewCredential()),
      command_(Join(Join(wrapper, {kMuster, "serve"}), flags)),
      address_(listen) {
  Start();
  entrance_ = address_;
  // A daemon in another network namespace is out of a relay's reach.
  if (address_.starts_with("127.")) {
    relay_ = RelayIfAsked(entrance_, credential_);
  }
}

void Daemon::Start() {
  process_ = std::make_unique<Process>(
      Join(command_, {"--listen", address_}),
      Variables{{"MUSTER_CREDENTIAL", credential_},
                {"XDG_STATE_HOME",
                 std::filesystem::path(credential_).parent_path()}});
  address_ = process_->Await("listening on ");
}

int Daemon::Stop(int signal) {
  process_->Signal(signal);
  return process_->Wait();
}

std::shared_ptr<void> StartRelay(std::string& address,
                                 const std::string& credential) {
  auto relay = agent::Relay::Start(
                   internal::Address::Parse(address, credential, false).value())
                   .value();
  address = relay->endpoint().ToString();
  return relay;
}

std::shared_ptr<void> RelayIfAsked(std::string& address,
                                   const std::string& credential) {
  return wire::GetEnv("RELAY").empty() ? nullptr
                                       : StartRelay(address, credential);
}

std::string OwnLoopback() {
  absl::BitGen random;
  const auto part = [&] { return absl::Uniform(random, 1, 255); };
  return absl::StrCat("127.", part(), ".", part(), ".", part());
}

std::string ReadFile(const std::string& path) {
  return (std::stringstream() << std::ifstream(path).rdbuf()).str();
}

Variables Daemon::Direct() const {
  return Merge(Environment(), {{"MUSTER_COORDINATOR", address_}});
}

int Daemon::port() const {
  return std::stoi(address_.substr(address_.rfind(':') + 1));
}

JoinOptions Daemon::Options(int size, const std::string& job) const {
  return {.coordinator = entrance_,
          .job = job,
          .size = size,
          .timeout = absl::Minutes(1),
          .call_timeout = absl::Minutes(1),
          .credential = credential_};
}

Variables Daemon::Environment(int size) const {
  return {{"MUSTER_COORDINATOR", entrance_},
          {"MUSTER_CREDENTIAL", credential_},
          {"MUSTER_JOB", "job"},
          {"WORLD_SIZE", size == 0 ? "" : absl::StrCat(size)}};
}

std::string Daemon::AwaitStatus(const std::string& text) const {
  std::string output;
  PollUntil([&] {
    Process status({kMuster, "status"}, Direct());
    status.Wait();
    output = status.output();
    return output.contains(text);
  });
  EXPECT_THAT(output, HasSubstr(text));
  return output;
}

Command Prompt() { return {"--heartbeat=200ms", "--reopen-timeout=500ms"}; }

Command Impatient() { return Join(Prompt(), {"--silence-timeout=2s"}); }

void InParallel(int count, const std::function<void(int)>& body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) threads.emplace_back(body, i);
}

std::vector<Worker> JoinAll(const JoinOptions& options) {
  std::vector<std::optional<Worker>> by_rank(options.size);
  InParallel(options.size, [&](int) {
    absl::StatusOr<Worker> worker = Worker::Join(options);
    ASSERT_OK(worker);
    const int rank = worker->world().rank();
    by_rank[rank] = *std::move(worker);
  });
  std::vector<Worker> workers;
  workers.reserve(by_rank.size());
  for (std::optional<Worker>& worker : by_rank) {
    workers.push_back(std::move(worker).value());
  }
  return workers;
}

void OnEachWorker(int size, const std::function<void(Worker&)>& body) {
  const Daemon daemon;
  std::vector<Worker> workers = JoinAll(daemon.Options(size));
  InParallel(size, [&](int rank) { body(workers[rank]); });
}

void PollUntil(const std::function<bool()>& done) {
  const Instant deadline = MonotonicNow() + absl::Minutes(1);
  while (!done()) {
    ASSERT_LT(MonotonicNow(), deadline) << "the awaited state never came";
    absl::SleepFor(absl::Milliseconds(10));
  }
}

Variables FakeGpu() {
#ifdef USE_NCCL
  const std::string path = std::filesystem::absolute("tests/libfake_gpu.so");
  if (!std::filesystem::exists(path)) return {};
  return {{"MUSTER_NCCL_LIBRARY", path}, {"MUSTER_CUDA_LIBRARY", path}};
#else
  return {};
#endif
}

Variables RealGpu() {
  return {{"NCCL_SOCKET_IFNAME", "lo"}, {"NCCL_RAS_ENABLE", "0"}};
}

std::string WhyNoGpu() {
  Process probe({kMuster, "run", kMusterCheck}, RealGpu());
  const std::string choice = probe.Await("using ");
  return choice.starts_with("nccl") ? "" : "no GPU: " + choice;
}

bool HasBackend(const std::string& name) {
  const absl::Status status = FindBackend(name).value()().status();
  if (!status.ok()) {
    EXPECT_THAT(status, Fails(StatusCode::kNotFound, "built without"));
  }
  return status.ok();
}

}  // namespace muster::testing
