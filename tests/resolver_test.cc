// Joins by name, in a network namespace whose only name server is the test's.
#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "tests/support/cluster.h"
#include "tests/support/network.h"

namespace muster::testing {
namespace {

using namespace std::string_literals;  // NOLINT(google-build-using-namespace)

// Silent until told otherwise. Then every name is 127.0.0.1.
class NameServer {
 public:
  NameServer() {
    const sockaddr_in address{AF_INET, htons(53), {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(bind(socket_, reinterpret_cast<const sockaddr*>(&address),
                   sizeof(address)),
              0);
    thread_ = std::thread([this] {
      while (Serve()) {
      }
    });
  }
  ~NameServer() {
    shutdown(socket_, SHUT_RDWR);
    thread_.join();
    close(socket_);
  }

  int queries() const { return queries_; }
  void BeginAnswering() { answering_ = true; }

 private:
  bool Serve() {
    constexpr size_t kHeader = 12;
    std::array<char, 512> query{};
    sockaddr from{};
    socklen_t length = sizeof(from);
    if (recvfrom(socket_, query.data(), query.size() - 8, 0, &from, &length) <=
        0) {
      return false;
    }
    const bool answers = answering_;
    ++queries_;
    const size_t name = std::string_view(query.data() + kHeader).size() + 1;
    const bool is_a = query[kHeader + name + 1] == 1;
    // The query's id, the counts, its question, and an answer that points to
    // it.
    const std::string reply = absl::StrCat(
        std::string(query.data(), 2), "\x81\x80\0\1\0"s, is_a ? "\1"s : "\0"s,
        "\0\0\0\0"s, std::string(query.data() + kHeader, name + 4),
        is_a ? "\xc0\x0c\0\1\0\1\0\0\0\1\0\4\x7f\0\0\1"s : "");
    if (answers) sendto(socket_, reply.data(), reply.size(), 0, &from, length);
    return true;
  }

  const int socket_ = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  std::atomic<bool> answering_ = false;
  std::atomic<int> queries_ = 0;
  std::thread thread_;
};

TEST(Resolver, ASilentOneIsBlamedAndALateAnswerIsTaken) {
  if (Role() == "inside") {
    NameServer names;
    const Daemon daemon;
    JoinOptions options = daemon.Options(1);
    options.coordinator = absl::StrCat("head.test:", daemon.port());
    options.timeout = absl::Milliseconds(300);
    EXPECT_THAT(Worker::Join(options),
                Fails(StatusCode::kUnavailable, "head.test.*name resolution"));
    options.timeout = absl::Minutes(1);
    const int before = names.queries();
    const std::jthread patient([&] { EXPECT_OK(Worker::Join(options)); });
    PollUntil([&] { return names.queries() > before; });
    names.BeginAnswering();
    return;
  }
  const auto hosts = Hosts::Create(2);
  if (hosts == nullptr) {
    GTEST_SKIP() << "network namespaces cannot be created here";
  }
  const std::string file = NewFolder() + "/resolv.conf";
  std::ofstream(file) << "nameserver 127.0.0.1\noptions timeout:1\n";
  const Command mount = {"unshare",
                         "--mount",
                         "sh",
                         "-ec",
                         R"(mount --bind "$0" /etc/resolv.conf; exec "$@")",
                         file};
  EXPECT_EQ(
      Process(Join(Join(hosts->On(0), mount), ThisTest()), {{"ROLE", "inside"}})
          .Wait(),
      0);
}

}  // namespace
}  // namespace muster::testing
