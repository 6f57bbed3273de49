#include "cli/credentials.h"

#include <filesystem>
#include <iostream>

#include "transport/credential.h"
#include "wire/environment.h"
#include "wire/error.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::cli {
namespace {

constexpr char kAuthorityFile[] = "ca.pem";

absl::Status CreateAuthority(const std::string& path) {
  MUSTER_ASSIGN_OR_RETURN(const std::string pem, transport::MakeAuthority());
  return transport::WriteCredential(path, pem);
}

}  // namespace

absl::Status NewCredential(std::string path, bool authority) {
  if (path.empty() && !authority) path = wire::GetEnv("MUSTER_CREDENTIAL");
  if (path.contains("-----BEGIN")) {
    return wire::Invalid(
        "MUSTER_CREDENTIAL already holds one; give a path for another");
  }
  if (path.empty()) {
    MUSTER_ASSIGN_OR_RETURN(
        path, authority ? transport::DefaultCredentialPath(kAuthorityFile)
                        : transport::DefaultCredentialPath());
  }
  MUSTER_RETURN_IF_ERROR(authority ? CreateAuthority(path)
                                   : transport::CreateCredential(path));
  std::cout << path << "\n";
  return absl::OkStatus();
}

absl::Status IssueCredential(IssueFlags flags) {
  MUSTER_RETURN_IF_ERROR(wire::CheckName("the name", flags.name));
  std::error_code absent;
  if (flags.authority.empty()) {
    MUSTER_ASSIGN_OR_RETURN(flags.authority,
                            transport::DefaultCredentialPath(kAuthorityFile));
    if (!std::filesystem::exists(flags.authority, absent)) {
      const absl::Status made = CreateAuthority(flags.authority);
      if (!absl::IsAlreadyExists(made)) MUSTER_RETURN_IF_ERROR(made);
      wire::Log("made a CA in " + wire::Quote(flags.authority) +
                "; keep it private");
    }
  }
  MUSTER_ASSIGN_OR_RETURN(const transport::Credential authority,
                          transport::ReadCredential(flags.authority));
  MUSTER_ASSIGN_OR_RETURN(
      const std::string pem,
      transport::Issue(authority, flags.name, flags.for_daemon, flags.days));
  if (flags.path.empty()) flags.path = flags.name + ".pem";
  if (std::filesystem::equivalent(flags.path, flags.authority, absent)) {
    return wire::Invalid(wire::Quote(flags.path),
                         " is the CA itself; give --out another path");
  }
  const absl::Status written =
      transport::WriteCredential(flags.path, pem, flags.replace);
  if (absl::IsAlreadyExists(written)) {
    return wire::Annotate("", written, "; --replace renews it");
  }
  MUSTER_RETURN_IF_ERROR(written);
  std::cout << flags.path << "\n";
  return absl::OkStatus();
}

}  // namespace muster::cli
