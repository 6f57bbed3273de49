#include "client/route.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "wire/error.h"

#include "wire/text.h"

namespace muster::internal {
namespace {

using absl::StrCat;
using wire::IsLoopback;

std::string ToText(const sockaddr* address) {
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(address, sizeof(sockaddr_storage), text.data(), text.size(),
              nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

}  // namespace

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

absl::StatusOr<std::string> ChooseAddress(const Group& group, std::string own,
                                          absl::Duration timeout) {
  if (own.empty()) own = "127.0.0.1";
  MUSTER_ASSIGN_OR_RETURN(const Group::Parts all,
                          group.Gather(own, 0, timeout));
  const auto first = std::ranges::find_if_not(all, IsLoopback);
  MUSTER_ASSIGN_OR_RETURN(
      const std::string remote,
      group.Broadcast(first == all.end() ? "" : *first, 0, timeout));
  if (!IsLoopback(own) || remote.empty()) return own;
  own = AddressTowards({remote, wire::kDefaultPort});
  if (!own.empty()) return own;
  return absl::FailedPreconditionError(
      StrCat("this host has no route to its peer ", remote,
             "; give --local-addr or GLOO_SOCKET_IFNAME one of: ",
             DescribeInterfaces()));
}

std::vector<Interface> ListInterfaces() {
  std::vector<Interface> found;
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return found;
  for (const ifaddrs* each = list; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr == nullptr || (each->ifa_flags & IFF_UP) == 0) continue;
    const int family = each->ifa_addr->sa_family;
    if (family != AF_INET && family != AF_INET6) continue;
    found.push_back({each->ifa_name, ToText(each->ifa_addr)});
  }
  freeifaddrs(list);
  return found;
}

std::string DescribeInterfaces() {
  std::vector<std::string> texts;
  for (const auto& [name, address] : ListInterfaces()) {
    texts.push_back(StrCat(name, " ", address));
  }
  return wire::FormatList(texts, texts.size());
}

}  // namespace muster::internal
