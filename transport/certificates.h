// X.509 certificates and their keys, as PEM. Thread-safe, and free of I/O.
#ifndef MUSTER_TRANSPORT_CERTIFICATES_H_
#define MUSTER_TRANSPORT_CERTIFICATES_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace muster::transport {

// The name in the certificates that muster makes for coordinators, which
// clients check in place of a host's.
inline constexpr char kServerName[] = "muster";

struct Credential {
  // All PEM. `certificate` is followed by any intermediate ones.
  std::string certificate;
  std::string key;
  std::string roots;

  // The certificate's common name.
  std::string name;
  // From a CA, and not self-signed.
  bool issued = false;
  // From a CA that muster did not make, so that servers go by their hosts'
  // names.
  bool from_site = false;
  bool is_authority = false;  // It is a CA that muster made.
  bool may_serve = false;     // Clients would take it for a server's.
  absl::Time not_before;
  absl::Time not_after;

  // Where it came from: for messages and, unless empty, to read it again.
  std::string source;
  std::string path;

  bool operator==(const Credential&) const = default;
};

// Takes a key, its certificate and those of its CA, in any order. Errors name
// `source`, and never quote `pem`.
absl::StatusOr<Credential> ParseCredential(const std::string& pem,
                                           std::string source);

// Each returns what ParseCredential takes. The first two never expire.
absl::StatusOr<std::string> MakeSelfSigned();
absl::StatusOr<std::string> MakeAuthority();
absl::StatusOr<std::string> Issue(const Credential& authority,
                                  const std::string& name, bool for_daemon,
                                  int days);

}  // namespace muster::transport

#endif  // MUSTER_TRANSPORT_CERTIFICATES_H_
