// Where credentials are kept. These functions use files, and are thread-safe.
#ifndef MUSTER_TRANSPORT_CREDENTIAL_H_
#define MUSTER_TRANSPORT_CREDENTIAL_H_

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "transport/certificates.h"

namespace muster::transport {

// Empty only where the user has asked for no security.
using Security = std::optional<Credential>;

// ~/.config/muster/FILE, or the same under XDG_CONFIG_HOME.
absl::StatusOr<std::string> DefaultCredentialPath(
    std::string_view file = "credential.pem");

// Writes a file that only the user can read, and that appears whole. Without
// `replace`, AlreadyExists if there is one: of callers that race, on any hosts,
// exactly one succeeds.
absl::Status WriteCredential(const std::string& path, const std::string& pem,
                             bool replace = false);
// The same for a new, self-signed one.
absl::Status CreateCredential(const std::string& path);

// Reads a file, or a folder's .pem, .crt and .key files together. Refuses what
// has expired, and what the user has left open to others.
absl::StatusOr<Credential> ReadCredential(const std::string& path);

// `credential` is a path or the contents. Where an argument is empty, this
// reads MUSTER_INSECURE and MUSTER_CREDENTIAL, and then the default path, at
// which it creates a credential if there is none.
absl::StatusOr<Security> LoadSecurity(std::string_view credential,
                                      std::optional<bool> insecure);

}  // namespace muster::transport

#endif  // MUSTER_TRANSPORT_CREDENTIAL_H_
