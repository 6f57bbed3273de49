#include "transport/credential.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <set>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "wire/environment.h"
#include "wire/error.h"
#include "wire/text.h"

namespace muster::transport {
namespace {

using absl::StrCat;

constexpr std::string_view kPemStart = "-----BEGIN ";

// Whether others can access a file that the user could make private. The rest
// are mounted secrets, which in a container root may both own and read.
bool IsLeftOpen(const std::string& path) {
  struct stat info{};
  struct statvfs mount{};
  return stat(path.c_str(), &info) == 0 && S_ISREG(info.st_mode) &&
         info.st_uid == geteuid() &&
         (info.st_mode & (S_IRWXG | S_IRWXO)) != 0 &&
         (info.st_uid != 0 || (info.st_mode & S_IWUSR) != 0) &&
         (statvfs(path.c_str(), &mount) != 0 ||
          (mount.f_flag & ST_RDONLY) == 0);
}

absl::StatusOr<std::string> ReadPem(const std::string& path) {
  constexpr size_t kLargest = 1 << 20;
  const std::string name = wire::Quote(path);
  std::ifstream file(path, std::ios::binary);
  if (!file) {
    return absl::ErrnoToStatus(errno,
                               StrCat("cannot read the credential ", name));
  }
  std::string pem;
  std::array<char, 4096> block{};
  while (file && pem.size() < kLargest) {
    pem.append(block.data(), file.read(block.data(), block.size()).gcount());
  }
  if (pem.contains("PRIVATE KEY") && IsLeftOpen(path)) {
    return absl::PermissionDeniedError(
        StrCat("others can access the credential; run: chmod 600 ", name));
  }
  // cat leaves two blocks on one line if the first lacks a line end.
  return absl::StrReplaceAll(pem, {{kPemStart, StrCat("\n", kPemStart)}});
}

absl::StatusOr<Credential> Parse(const std::string& pem, std::string source) {
  MUSTER_ASSIGN_OR_RETURN(Credential credential,
                          ParseCredential(pem, std::move(source)));
  const absl::Time now = absl::Now();
  if (now >= credential.not_before && now <= credential.not_after) {
    return credential;
  }
  const bool early = now < credential.not_before;
  return absl::UnauthenticatedError(StrCat(
      "the credential in ", credential.source,
      early ? " is not valid until " : " expired on ",
      absl::FormatTime("%F %R UTC",
                       early ? credential.not_before : credential.not_after,
                       absl::UTCTimeZone())));
}

absl::StatusOr<Credential> Find(std::string_view credential) {
  const std::string given = credential.empty()
                                ? wire::GetEnv("MUSTER_CREDENTIAL")
                                : std::string(credential);
  if (given.contains(kPemStart)) {
    // Secrets stores often keep line ends as a backslash and an n.
    return Parse(absl::StrReplaceAll(given, {{"\\n", "\n"}}),
                 credential.empty() ? "MUSTER_CREDENTIAL" : "the options");
  }
  constexpr size_t kLongestPath = 200;
  if (given.size() > kLongestPath && access(given.c_str(), F_OK) != 0) {
    // It may be a mangled key, which must stay out of logs.
    return wire::Invalid("the credential is neither PEM nor a file's path");
  }
  // No shell has expanded it in Python, a unit file or a manifest.
  if (given.starts_with("~/")) {
    return ReadCredential(wire::GetEnv("HOME") + given.substr(1));
  }
  if (!given.empty()) return ReadCredential(given);
  MUSTER_ASSIGN_OR_RETURN(const std::string path, DefaultCredentialPath());
  if (access(path.c_str(), F_OK) != 0) {
    const absl::Status created = CreateCredential(path);
    if (!created.ok() && !absl::IsAlreadyExists(created)) {
      return wire::Annotate(
          "", created,
          "; set MUSTER_CREDENTIAL to the path or the contents of one");
    }
  }
  return ReadCredential(path);
}

absl::StatusOr<bool> InsecureFromEnvironment() {
  const std::string text = wire::GetEnv("MUSTER_INSECURE");
  bool insecure = false;
  if (!text.empty() && !absl::SimpleAtob(text, &insecure)) {
    return wire::Invalid("MUSTER_INSECURE is ", wire::Quote(text),
                         "; it must be 1 or 0");
  }
  return insecure;
}

}  // namespace

absl::StatusOr<std::string> DefaultCredentialPath(std::string_view file) {
  std::string base = wire::GetEnv("XDG_CONFIG_HOME");
  if (base.empty()) {
    const std::string home = wire::GetEnv("HOME");
    if (home.empty()) {
      return absl::FailedPreconditionError(
          "HOME is not set, so set MUSTER_CREDENTIAL to the credential's path");
    }
    base = home + "/.config";
  }
  return StrCat(base, "/muster/", file);
}

absl::Status WriteCredential(const std::string& path, const std::string& pem,
                             bool replace) {
  const std::string what =
      StrCat("cannot create the credential ", wire::Quote(path));
  std::error_code no_folder;
  std::filesystem::create_directories(
      std::filesystem::absolute(path, no_folder).parent_path(), no_folder);
  if (no_folder) return absl::ErrnoToStatus(no_folder.value(), what);
  // link() is atomic even on NFS, and the file is complete before it appears.
  std::string draft = path + ".XXXXXX";
  const int fd = mkostemp(draft.data(), O_CLOEXEC);
  if (fd < 0) return absl::ErrnoToStatus(errno, what);
  errno = ENOSPC;  // What a short write means.
  const bool made = write(fd, pem.data(), pem.size()) == std::ssize(pem) &&
                    fsync(fd) == 0 &&
                    (replace ? rename : link)(draft.c_str(), path.c_str()) == 0;
  const int error = made ? 0 : errno;
  close(fd);
  unlink(draft.c_str());
  return absl::ErrnoToStatus(error, what);
}

absl::Status CreateCredential(const std::string& path) {
  MUSTER_ASSIGN_OR_RETURN(const std::string pem, MakeSelfSigned());
  return WriteCredential(path, pem);
}

absl::StatusOr<Credential> ReadCredential(const std::string& path) {
  std::set<std::string> files;
  std::error_code no_folder;
  for (const auto& entry :
       std::filesystem::directory_iterator(path, no_folder)) {
    const std::string extension = entry.path().extension();
    if (extension == ".pem" || extension == ".crt" || extension == ".key") {
      files.insert(entry.path());
    }
  }
  if (no_folder) files.insert(path);
  std::string pem;
  for (const std::string& file : files) {
    MUSTER_ASSIGN_OR_RETURN(const std::string part, ReadPem(file));
    pem += part;
  }
  MUSTER_ASSIGN_OR_RETURN(Credential credential, Parse(pem, wire::Quote(path)));
  // A pipe can be read only once.
  if (!no_folder || std::filesystem::is_regular_file(path, no_folder)) {
    credential.path = std::filesystem::absolute(path, no_folder);
  }
  return credential;
}

absl::StatusOr<Security> LoadSecurity(std::string_view credential,
                                      std::optional<bool> insecure) {
  if (!insecure.has_value() && credential.empty()) {
    MUSTER_ASSIGN_OR_RETURN(insecure, InsecureFromEnvironment());
  }
  if (insecure.value_or(false)) return Security();
  MUSTER_ASSIGN_OR_RETURN(Credential found, Find(credential));
  if (found.is_authority) {
    return wire::Invalid("the credential in ", found.source,
                         " is a CA; use one from `muster credential issue`");
  }
  return found;
}

}  // namespace muster::transport
