// The TCPStore listener, through raw sockets. torch_test.cc has stock clients.
#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <random>

#include "absl/strings/str_cat.h"
#include "tests/fuzz/parse.h"
#include "tests/support/cluster.h"
#include "tests/support/network.h"
#include "wire/environment.h"

namespace muster::testing {
namespace {

using absl::StrCat;
using namespace std::string_literals;  // NOLINT(google-build-using-namespace)

std::string Number(uint64_t number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}
std::string Text(const std::string& bytes) {
  return Number(bytes.size()) + bytes;
}
std::string Hello() { return "\0\xce\xf7\x85\x3c\x0dping"s; }
std::string WaitFor(const std::string& key) {
  return StrCat("\x06", Number(1), Text(key));
}

// Of the launcher that started this process.
class Client {
 public:
  Client() {
    const sockaddr_in address{AF_INET,
                              htons(std::stoi(wire::GetEnv("MASTER_PORT"))),
                              {inet_addr(wire::GetEnv("MASTER_ADDR").c_str())}};
    EXPECT_EQ(connect(fd_, reinterpret_cast<const sockaddr*>(&address),
                      sizeof(address)),
              0);
    Send(Hello());
    admitted_ = Receive(4) == "ping";
  }
  ~Client() { close(fd_); }

  bool admitted() const { return admitted_; }
  void Send(const std::string& bytes) const {
    send(fd_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }
  // Less than `size` if the connection has closed.
  std::string Receive(size_t size) const {
    std::string bytes(size, '\0');
    bytes.resize(
        std::max<ssize_t>(recv(fd_, bytes.data(), size, MSG_WAITALL), 0));
    return bytes;
  }

 private:
  const int fd_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  bool admitted_ = false;
};

Command Launch(const Command& flags) {
  return Join(Join({kMuster, "run"}, flags), ThisTest());
}

TEST(Parser, GivesTheSameHoweverTheBytesAreCut) {
  std::mt19937 random(1);
  int requests = 0;
  for (int run = 0; run < 3000; ++run) {
    std::string input = Hello();
    for (int i = 0; i < 30; ++i) {
      input += random() % 3 == 0
                   ? std::string(1, static_cast<char>(random() % 20))
                   : Text(std::string(random() % 2, 'k'));
    }
    requests += fuzz::Parse(input);
  }
  EXPECT_GT(requests, 2 * 3000);
}

TEST(Listener, ClosesOnlyAClientThatAsksForTooMuchOrForTheUnknown) {
  if (Role() == "worker") {
    const Client good;
    for (const std::string& request :
         {"\x03" + Number(uint64_t{1} << 60), "\x05" + Number(131'073),
          "\x01" + Text("k") + Number(9 << 20), "\x63"s}) {
      const Client bad;
      bad.Send(request);
      EXPECT_EQ(bad.Receive(1), "");
    }
    good.Send("\x04" + Text("n") + Number(2));
    EXPECT_EQ(good.Receive(8), Number(2));
    return;
  }
  Process job(Launch({}), {{"ROLE", "worker"}});
  EXPECT_EQ(job.Wait(), 0);
  EXPECT_THAT(job.output(),
              AllOf(HasSubstr("the limit is 8 KiB"), HasSubstr("131073 keys"),
                    HasSubstr("the limit is 8 MiB"), HasSubstr("opcode 99")));
}

TEST(Listener, KeepsTheWritesOfAClientThatHasGoneInOrder) {
  if (Role() == "worker") {
    const std::string large(1 << 20, 'x');
    std::string writes;
    for (int i = 0; i < 40; ++i) {
      writes += StrCat("\x01", Text("large"), Text(large), "\x09", Text("log"),
                       Text(StrCat(i % 10)));
    }
    Client().Send(StrCat(writes, "\x01", Text("done"), Text("")));
    const Client reader;
    reader.Send(StrCat(WaitFor("done"), "\x03", Text("log")));
    EXPECT_EQ(reader.Receive(49),
              "\0"s + Text("0123456789012345678901234567890123456789"));
    return;
  }
  EXPECT_EQ(Process(Launch({}), {{"ROLE", "worker"}}).Wait(), 0);
}

TEST(Listener, NamesWhoWaitsAndHoldsItsClientsThroughAnOutage) {
  if (Role() == "worker") {
    sigset_t go;
    sigemptyset(&go);
    sigaddset(&go, SIGUSR1);
    sigprocmask(SIG_BLOCK, &go, nullptr);
    const Client client;
    Say("connected");
    if (wire::GetEnv("RANK") == "0") {
      sigwaitinfo(&go, nullptr);
      client.Send(StrCat("\x01", Text("/key"), Text("")));
      Say("has set");
    }
    client.Send(WaitFor("/key"));
    EXPECT_EQ(client.Receive(1), "\0"s);
    return;
  }
  const Daemon daemon({"--reopen-timeout=50s"});
  Proxy proxy(daemon.port());
  Process job(
      Launch({"-n", "2", "--coordinator", proxy.address()}),
      Merge(daemon.Direct(), {{"ROLE", "worker"}, {"MUSTER_HOST", "h"}}));
  for (int i = 0; i < 2; ++i) job.Await("connected");
  daemon.AwaitStatus(R"(waiting: rank 1 on host h in Wait("/key"))");
  proxy.Refuse(true);
  proxy.Cut();
  job.Signal(SIGUSR1);
  job.Await("has set");
  job.Await("cannot reach the coordinator");
  proxy.Refuse(false);
  EXPECT_EQ(job.Wait(), 0);
}

TEST(Listener, RefusesAHostThatIsNotTheJobs) {
  if (Role() == "client") {
    Say(Client().admitted() ? "admitted" : "turned away");
    return;
  }
  const auto hosts = Hosts::Create(3);
  if (hosts == nullptr) {
    GTEST_SKIP() << "network namespaces cannot be created here";
  }
  const Command launch = {kMuster,
                          "run",
                          "--insecure",
                          "--nnodes=2",
                          "--master-addr=10.77.0.1",
                          "sh",
                          "-c",
                          "echo port $MASTER_PORT; exec sleep 1000"};
  Process first(Join(hosts->On(0), launch));
  const Process second(Join(hosts->On(1), launch));
  const Variables variables = {{"ROLE", "client"},
                               {"MASTER_ADDR", "10.77.0.1"},
                               {"MASTER_PORT", first.Await("port ")}};
  for (const int host : {0, 1, 2}) {
    Process(Join(hosts->On(host), ThisTest()), variables)
        .Await(host == 2 ? "turned away" : "admitted");
  }
  EXPECT_THAT(first.Await("refused a TCPStore client: "),
              AllOf(HasSubstr("10.77.0.3"), HasSubstr("--store=local")));
}

TEST(Listener, RefusesAnotherUser) {
  constexpr uid_t kNobody = 65534;
  if (Role() == "worker") {
    // The socket belongs to whoever makes it.
    ASSERT_EQ(seteuid(kNobody), 0);
    EXPECT_FALSE(Client().admitted());
    return;
  }
  if (Process({"setpriv", StrCat("--reuid=", kNobody), "true"}).Wait() != 0) {
    GTEST_SKIP() << "this user cannot become another";
  }
  Process job(Launch({}), {{"ROLE", "worker"}});
  EXPECT_EQ(job.Wait(), 0);
  EXPECT_THAT(job.output(), HasSubstr("run it as that user"));
}

}  // namespace
}  // namespace muster::testing
