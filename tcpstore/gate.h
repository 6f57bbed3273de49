// TCPStore has no credentials, so a client is judged by where it comes from.
#ifndef MUSTER_TCPSTORE_GATE_H_
#define MUSTER_TCPSTORE_GATE_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace muster::tcpstore {

struct Gate {
  // For each numeric address of the job's other hosts, what to call its
  // clients.
  std::map<std::string, std::string> hosts;
  // What to call a client on this host, given the inode of its socket.
  std::function<std::string(uint64_t inode)> name_local;
};

// Returns what to call the client of TCP socket `fd`. PermissionDenied, with
// the remedy, unless it is this user's on this host or comes from one of the
// job's.
absl::StatusOr<std::string> Admit(const Gate& gate, int fd);

}  // namespace muster::tcpstore

#endif  // MUSTER_TCPSTORE_GATE_H_
