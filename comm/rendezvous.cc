#include "comm/rendezvous.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "client/group_state.h"
#include "wire/endpoint.h"
#include "wire/error.h"
#include "wire/text.h"

namespace muster::internal {
namespace {

using absl::StrCat;

std::string ToText(const sockaddr* address) {
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(address, sizeof(sockaddr_storage), text.data(), text.size(),
              nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

bool IsLoopback(const std::string& address) {
  return address.starts_with("127.") || address == "::1";
}

// The source address of the route to `endpoint`. No packet is sent.
std::string AddressTowards(const wire::Endpoint& endpoint) {
  const addrinfo hints{.ai_socktype = SOCK_DGRAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(endpoint.host.c_str(), StrCat(endpoint.port).c_str(), &hints,
                  &found) != 0) {
    return "";
  }
  std::string source;
  for (const addrinfo* a = found; a != nullptr && source.empty();
       a = a->ai_next) {
    sockaddr_storage storage{};
    auto* local = reinterpret_cast<sockaddr*>(&storage);
    socklen_t size = sizeof(storage);
    const int fd = socket(a->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (connect(fd, a->ai_addr, a->ai_addrlen) == 0 &&
        getsockname(fd, local, &size) == 0) {
      source = ToText(local);
    }
    close(fd);
  }
  freeaddrinfo(found);
  return source;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> GroupRendezvous::Trade(
    const std::vector<std::string>& parts) {
  const Store store = group_.store()
                          .WithPrefix(StrCat("trade/", trades_++, "/"))
                          .WithTimeout(timeout_);
  Store::Entries given;
  Store::Keys wanted;
  for (int peer = 0; peer < size(); ++peer) {
    given.emplace_back(StrCat(peer, "/from rank ", rank()), parts.at(peer));
    wanted.push_back(StrCat(rank(), "/from rank ", peer));
  }
  const auto set = store.MultiSetAsync(given);
  auto got = store.MultiGetAsync(wanted);
  MUSTER_RETURN_IF_ERROR(set.Get());
  absl::StatusOr<Store::Values> values = std::move(got).Get();
  store.DeletePrefixAsync(StrCat(rank(), "/"));
  return values;
}

absl::StatusOr<std::string> GroupRendezvous::LocalAddress() {
  Member& member = *group_.state().member();
  if (member.placement().host_count == 1) return "127.0.0.1";
  MUSTER_ASSIGN_OR_RETURN(const auto endpoints,
                          wire::ParseEndpoints(member.options().coordinator));
  std::string own = endpoints[0].is_unix() ? "" : AddressTowards(endpoints[0]);
  if (own.empty()) own = "127.0.0.1";
  // A worker beside the coordinator may reach it over loopback. It takes the
  // address on its route to a peer that does not.
  MUSTER_ASSIGN_OR_RETURN(const Group::Parts all,
                          group_.AllGather(own, timeout_));
  const auto remote = std::ranges::find_if_not(all, IsLoopback);
  if (!IsLoopback(own) || remote == all.end()) return own;
  own = AddressTowards({*remote, wire::kDefaultPort});
  if (!own.empty()) return own;
  return absl::FailedPreconditionError(
      StrCat("this host has no route to its peer ", *remote,
             "; set GLOO_SOCKET_IFNAME to one of: ", DescribeInterfaces()));
}

std::string DescribeInterfaces() {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return "unknown";
  std::vector<std::string> found;
  for (const ifaddrs* each = list; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr == nullptr || (each->ifa_flags & IFF_UP) == 0) continue;
    const int family = each->ifa_addr->sa_family;
    if (family != AF_INET && family != AF_INET6) continue;
    found.push_back(StrCat(each->ifa_name, " ", ToText(each->ifa_addr)));
  }
  freeifaddrs(list);
  return wire::FormatList(found, found.size());
}

}  // namespace muster::internal
