#include "tcpstore/gate.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "wire/error.h"

namespace muster::tcpstore {
namespace {

union SocketAddress {
  sockaddr any;
  sockaddr_in v4;
  sockaddr_in6 v6;
};

void CopyAddress(const SocketAddress& from, void* to) {
  from.any.sa_family == AF_INET
      ? std::memcpy(to, &from.v4.sin_addr, sizeof(in_addr))
      : std::memcpy(to, &from.v6.sin6_addr, sizeof(in6_addr));
}

// Asks the kernel for the other end of a connection, if that is on this host.
absl::StatusOr<std::optional<inet_diag_msg>> FindOtherEnd(
    const SocketAddress& own, const SocketAddress& peer) {
  struct {
    nlmsghdr head;
    inet_diag_req_v2 body;
  } query{{sizeof(query), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST},
          {static_cast<uint8_t>(own.any.sa_family), IPPROTO_TCP}};
  inet_diag_sockid& id = query.body.id;
  id.idiag_sport = peer.v4.sin_port;
  id.idiag_dport = own.v4.sin_port;
  CopyAddress(peer, id.idiag_src);
  CopyAddress(own, id.idiag_dst);
  id.idiag_cookie[0] = id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;

  struct {
    nlmsghdr head;
    union {
      inet_diag_msg found;
      nlmsgerr error;
    };
  } answer{};
  const std::string what = "cannot ask the kernel whose the client is";
  const int fd =
      socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
  const absl::Cleanup closer = [fd] { close(fd); };
  if (send(fd, &query, sizeof(query), 0) < 0 ||
      recv(fd, &answer, sizeof(answer), 0) < 0) {
    return absl::ErrnoToStatus(errno, what);
  }
  if (answer.head.nlmsg_type == NLMSG_ERROR) {
    if (answer.error.error == -ENOENT) return std::nullopt;
    return absl::ErrnoToStatus(-answer.error.error, what);
  }
  // For want of a connection, the kernel gives a listener on the peer's port.
  if (answer.found.id.idiag_dport == 0) return std::nullopt;
  return answer.found;
}

}  // namespace

absl::StatusOr<std::string> Admit(const Gate& gate, int fd) {
  SocketAddress own{};
  SocketAddress peer{};
  socklen_t size = sizeof(own);
  if (getsockname(fd, &own.any, &size) != 0 ||
      getpeername(fd, &peer.any, &size) != 0) {
    return absl::ErrnoToStatus(errno, "it has gone");
  }
  MUSTER_ASSIGN_OR_RETURN(const auto local, FindOtherEnd(own, peer));
  if (local) {
    // A socket that has been closed has no inode, and no owner either.
    if (local->idiag_inode != 0 && local->idiag_uid == geteuid()) {
      return gate.name_local(local->idiag_inode);
    }
    return absl::PermissionDeniedError(
        absl::StrCat("it is on this host, but is not an open socket of user ",
                     geteuid(), "; run it as that user"));
  }
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(&peer.any, size, text.data(), text.size(), nullptr, 0,
              NI_NUMERICHOST);
  if (auto it = gate.hosts.find(text.data()); it != gate.hosts.end()) {
    return it->second;
  }
  return absl::PermissionDeniedError(
      absl::StrCat(text.data(),
                   " is not an address of any of the job's hosts; if a gateway "
                   "translates their addresses, use --store=local"));
}

}  // namespace muster::tcpstore
