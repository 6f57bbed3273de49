#ifndef MUSTER_CLI_ACCESS_H_
#define MUSTER_CLI_ACCESS_H_

#include <optional>
#include <string>

namespace muster::cli {

// The address to listen on or to dial, and the credential for it.
struct Access {
  std::string address;
  std::string credential;
  std::optional<bool> insecure;
};

}  // namespace muster::cli

#endif  // MUSTER_CLI_ACCESS_H_
