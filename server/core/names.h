// Whose job a name means. On a shared daemon, a full name is "@OWNER/NAME".
#ifndef MUSTER_SERVER_CORE_NAMES_H_
#define MUSTER_SERVER_CORE_NAMES_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "server/core/options.h"
#include "wire/text.h"

namespace muster::core {

inline std::string FullName(const Caller& caller, std::string_view name) {
  return caller.identity.empty() || name.starts_with('@')
             ? std::string(name)
             : absl::StrCat("@", caller.identity, "/", name);
}

inline bool Owns(const Caller& caller, std::string_view full_name) {
  return full_name.starts_with(FullName(caller, ""));
}

// The same whether the job exists or not.
inline absl::Status Forbidden(const Caller& caller, std::string_view name,
                              std::string_view verb) {
  return absl::PermissionDeniedError(
      absl::StrCat("there is no job ", wire::Quote(name), " that user ",
                   wire::Quote(caller.identity), " may ", verb));
}

}  // namespace muster::core

#endif  // MUSTER_SERVER_CORE_NAMES_H_
