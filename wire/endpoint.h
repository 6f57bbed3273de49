// Addresses, as people type them. All thread-safe; nothing here resolves names.
#ifndef MUSTER_WIRE_ENDPOINT_H_
#define MUSTER_WIRE_ENDPOINT_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace muster::wire {

inline constexpr int kDefaultPort = 29450;

// A host and port, or a Unix socket.
struct Endpoint {
  std::string host;
  int port = 0;
  // Not empty for a Unix socket. A leading '@' makes it abstract.
  std::string path;

  bool is_unix() const { return !path.empty(); }
  // In a form that ParseEndpoint accepts.
  std::string ToString() const;
};

// Accepts "host", "host:port", "[::1]:port", "::1" and "unix:PATH", with space
// or quotes around it, a scheme such as "tcp://" before it, or a slash after
// it. Port 0 is accepted, for listeners. Otherwise InvalidArgument.
absl::StatusOr<Endpoint> ParseEndpoint(std::string_view text,
                                       int default_port = kDefaultPort);

// Parses a comma-separated list of addresses to dial. It is never empty.
absl::StatusOr<std::vector<Endpoint>> ParseEndpoints(
    std::string_view text, int default_port = kDefaultPort);

// Whether it is "localhost" or a numeric address on loopback.
bool IsLoopback(const std::string& host);

}  // namespace muster::wire

#endif  // MUSTER_WIRE_ENDPOINT_H_
