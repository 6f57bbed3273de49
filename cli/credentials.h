// `muster credential`. Each prints the path that it has written.
#ifndef MUSTER_CLI_CREDENTIALS_H_
#define MUSTER_CLI_CREDENTIALS_H_

#include <string>

#include "absl/status/status.h"

namespace muster::cli {

// An empty `path` is the default one, which for a user MUSTER_CREDENTIAL may
// give.
absl::Status NewCredential(std::string path, bool authority);

struct IssueFlags {
  std::string name;
  // Empty for the default CA, which is made on first use.
  std::string authority;
  // Empty for NAME.pem.
  std::string path;
  bool for_daemon = false;
  bool replace = false;
  int days = 365;
};
absl::Status IssueCredential(IssueFlags flags);

}  // namespace muster::cli

#endif  // MUSTER_CLI_CREDENTIALS_H_
