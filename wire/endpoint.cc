#include "wire/endpoint.h"

#include <arpa/inet.h>
#include <sys/un.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "wire/error.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::wire {
namespace {

std::string_view Unwrap(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  if (text.size() >= 2 && text.front() == text.back() &&
      (text.front() == '"' || text.front() == '\'')) {
    text = absl::StripAsciiWhitespace(text.substr(1, text.size() - 2));
  }
  return text;
}

bool IsIpv6(std::string_view host) {
  in6_addr address{};
  const std::string bare(host.substr(0, host.find('%')));
  return inet_pton(AF_INET6, bare.c_str(), &address) == 1;
}

bool IsHostName(std::string_view host) {
  return std::ranges::all_of(host, [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_';
  });
}

absl::StatusOr<Endpoint> Parse(std::string_view text, int default_port) {
  if (absl::ConsumePrefix(&text, "unix:")) {
    absl::ConsumePrefix(&text, "//");
    if (text.empty() || text.size() >= sizeof(sockaddr_un::sun_path)) {
      return Invalid("a socket's path has 1 to 107 bytes");
    }
    return Endpoint{.path = std::string(text)};
  }
  for (const std::string_view scheme :
       {"muster://", "tcp://", "grpc://", "http://", "https://", "dns:///"}) {
    if (absl::StartsWithIgnoreCase(text, scheme)) {
      text.remove_prefix(scheme.size());
    }
  }
  absl::ConsumeSuffix(&text, "/");

  Endpoint endpoint{.port = default_port};
  const size_t colon = text.rfind(':');
  if (colon != std::string_view::npos && !IsIpv6(text) &&
      !text.ends_with(']')) {
    const std::string_view port = text.substr(colon + 1);
    if (!absl::SimpleAtoi(port, &endpoint.port) || endpoint.port < 0 ||
        endpoint.port > UINT16_MAX) {
      return Invalid("the port, ", Quote(port), ", is not from 0 to 65535");
    }
    text = absl::StripAsciiWhitespace(text.substr(0, colon));
  }
  if (text.starts_with('[') && text.ends_with(']')) {
    text = text.substr(1, text.size() - 2);
    if (!IsIpv6(text)) return Invalid(Quote(text), " is not an IPv6 address");
  } else if (text.empty()) {
    return Invalid("it has no host");
  } else if (std::ranges::all_of(text, absl::ascii_isdigit)) {
    return Invalid("a port needs a host, as in localhost:", text);
  } else if (!IsHostName(text) && !(IsIpv6(text) && colon < text.size())) {
    return Invalid(Quote(text), " is not a host's name or address");
  }
  endpoint.host = std::string(text);
  return endpoint;
}

}  // namespace

std::string Endpoint::ToString() const {
  if (is_unix()) return absl::StrCat("unix:", path);
  if (host.contains(':')) return absl::StrCat("[", host, "]:", port);
  return absl::StrCat(host, ":", port);
}

absl::StatusOr<Endpoint> ParseEndpoint(std::string_view text,
                                       int default_port) {
  absl::StatusOr<Endpoint> endpoint = Parse(Unwrap(text), default_port);
  if (endpoint.ok()) return endpoint;
  return Invalid("the address ", Quote(text),
                 " is not HOST:PORT: ", endpoint.status().message());
}

bool IsLoopback(const std::string& host) {
  in_addr address{};
  if (inet_pton(AF_INET, host.c_str(), &address) == 1) {
    return ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  }
  return host == "::1" || absl::EqualsIgnoreCase(host, "localhost");
}

absl::StatusOr<std::vector<Endpoint>> ParseEndpoints(std::string_view text,
                                                     int default_port) {
  std::vector<Endpoint> endpoints;
  for (const std::string_view part :
       absl::StrSplit(Unwrap(text), ',', absl::SkipWhitespace())) {
    MUSTER_ASSIGN_OR_RETURN(Endpoint endpoint,
                            ParseEndpoint(part, default_port));
    if (!endpoint.is_unix() && endpoint.port == 0) {
      return Invalid("the address ", Quote(part),
                     " has port 0; use the port that `muster serve` printed");
    }
    endpoints.push_back(std::move(endpoint));
  }
  if (endpoints.empty()) return Invalid("the coordinator's address is empty");
  return endpoints;
}

}  // namespace muster::wire
