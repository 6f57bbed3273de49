// The user's identity: one self-signed certificate and its key, which both ends
// of a link present and trust. These functions read files, and are thread-safe.
#ifndef MUSTER_TRANSPORT_CREDENTIAL_H_
#define MUSTER_TRANSPORT_CREDENTIAL_H_

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace muster::transport {

// The name in every certificate, which clients check in place of a host's.
inline constexpr char kServerName[] = "muster";

struct Credential {
  // Both PEM.
  std::string certificate;
  std::string key;
  // Where it came from, for messages.
  std::string source;
};

// Empty only where the user has asked for no security.
using Security = std::optional<Credential>;

// ~/.config/muster/credential.pem, or the same under XDG_CONFIG_HOME.
absl::StatusOr<std::string> DefaultCredentialPath();

// Writes a new credential that only the user can read. AlreadyExists if there
// is one: of callers that race, on any hosts, exactly one succeeds.
absl::Status CreateCredential(const std::string& path);

// `credential` is a path or the contents. Where an argument is empty, this
// reads MUSTER_INSECURE and MUSTER_CREDENTIAL, and then the default path, at
// which it creates a credential if there is none.
absl::StatusOr<Security> LoadSecurity(std::string_view credential,
                                      std::optional<bool> insecure);

}  // namespace muster::transport

#endif  // MUSTER_TRANSPORT_CREDENTIAL_H_
