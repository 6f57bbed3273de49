#include "tests/support/network.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "gtest/gtest.h"

namespace muster::testing {
namespace {

sockaddr_in Loopback(int port) {
  return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
}

void Pump(int from, int to, const std::atomic<bool>* drop,
          const std::atomic<int>* rate) {
  const int on = 1;
  setsockopt(to, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  std::array<char, 1 << 16> buffer{};
  for (ssize_t size = 0;
       (size = read(from, buffer.data(), buffer.size())) > 0;) {
    if (const int limit = *rate; limit > 0) {
      absl::SleepFor(absl::Seconds(size) / limit);
    }
    if (!*drop && send(to, buffer.data(), size, MSG_NOSIGNAL) != size) break;
  }
  shutdown(from, SHUT_RDWR);
  shutdown(to, SHUT_RDWR);
}

bool Shell(const Command& wrapper, const std::string& script) {
  return Process(Join(wrapper,
                      {"sh", "-ec", "PATH=$PATH:/usr/sbin:/sbin; " + script}))
             .Wait() == 0;
}

}  // namespace

Proxy::Proxy(int target_port, const std::string& target_host)
    : listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address = Loopback(0);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  EXPECT_TRUE(bind(listener_, generic, size) == 0 &&
              listen(listener_, SOMAXCONN) == 0 &&
              getsockname(listener_, generic, &size) == 0);
  port_ = ntohs(address.sin_port);
  acceptor_ = std::thread(&Proxy::Accept, this, target_port, target_host);
}

Proxy::~Proxy() {
  shutdown(listener_, SHUT_RDWR);
  acceptor_.join();
  close(listener_);
  Cut();
}

std::string Proxy::address() const { return absl::StrCat("127.0.0.1:", port_); }

void Proxy::Cut() {
  const std::scoped_lock lock(mutex_);
  for (const int fd : sockets_) shutdown(fd, SHUT_RDWR);
  pumps_.clear();
  for (const int fd : sockets_) close(fd);
  sockets_.clear();
}

void Proxy::Drop(bool drop) {
  if (!drop) Cut();
  drop_ = drop;
}

void Proxy::Accept(int target_port, const std::string& target_host) {
  for (int client = 0;
       (client = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
    ++connections_;
    const int server = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    sockaddr_in target = Loopback(target_port);
    inet_pton(AF_INET, target_host.c_str(), &target.sin_addr);
    const std::scoped_lock lock(mutex_);
    if (refuse_ || connect(server, reinterpret_cast<const sockaddr*>(&target),
                           sizeof(target)) != 0) {
      close(client);
      close(server);
      continue;
    }
    sockets_.insert(sockets_.end(), {client, server});
    pumps_.emplace_back(Pump, client, server, &drop_, &rate_);
    pumps_.emplace_back(Pump, server, client, &drop_, &rate_);
  }
}

std::unique_ptr<Hosts> Hosts::Create(int count) {
  // A user namespace, so that no privilege is needed.
  const Command first = {"unshare", "--user", "--map-root-user", "--net"};
  if (!Shell(first,
             "ip link add name v0 type veth peer name v1; ip link add name b "
             "type bridge")) {
    return nullptr;
  }
  auto hosts = std::make_unique<Hosts>();
  const Command hold = {"sh", "-c", "echo ready; exec sleep 3600"};
  for (int host = 0; host < count; ++host) {
    const Command wrapper =
        host == 0 ? first : Join(hosts->On(0), {"unshare", "--net"});
    Process& holder = *hosts->holders_.emplace_back(
        std::make_unique<Process>(Join(wrapper, hold)));
    holder.Await("ready");
    EXPECT_TRUE(Shell(
        hosts->On(0),
        host == 0
            ? "ip link add name cable address 02:00:00:00:01:00 type bridge"
            : absl::StrCat("ip link add name port", host,
                           " master cable up type veth peer name cable netns ",
                           holder.pid())));
    EXPECT_TRUE(Shell(
        hosts->On(host),
        absl::StrCat(
            "ip link set lo up; ip link set cable up; ip address add 10.77.0.",
            host + 1, "/24 dev cable")));
  }
  return hosts;
}

Command Hosts::On(int host) const {
  return {"nsenter",  "--preserve-credentials",
          "--user",   "--net",
          "--target", absl::StrCat(holders_[host]->pid()),
          "env",      absl::StrCat("MUSTER_HOST=host", host)};
}

void Hosts::Partition(bool broken) const {
  // Packets for a neighbour that does not exist are lost in silence.
  for (const int host : {0, 1}) {
    const std::string peer = absl::StrCat("10.77.0.", 2 - host, " dev cable");
    EXPECT_TRUE(Shell(On(host), broken ? "ip neigh replace " + peer +
                                             " lladdr 02:00:00:00:00:01"
                                       : "ip neigh delete " + peer));
  }
}

}  // namespace muster::testing
