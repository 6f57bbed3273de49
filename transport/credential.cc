#include "transport/credential.h"

#include <fcntl.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <memory>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "wire/environment.h"
#include "wire/error.h"
#include "wire/text.h"

namespace muster::transport {
namespace {

using absl::StrCat;

template <auto Free>
struct Freer {
  void operator()(auto* object) const { Free(object); }
};
using Bio = std::unique_ptr<BIO, Freer<BIO_free>>;
using Key = std::unique_ptr<EVP_PKEY, Freer<EVP_PKEY_free>>;
using Certificate = std::unique_ptr<X509, Freer<X509_free>>;
using Extension = std::unique_ptr<X509_EXTENSION, Freer<X509_EXTENSION_free>>;

constexpr std::string_view kPemStart = "-----BEGIN ";

// gRPC's threads outlive main, and crash if OpenSSL is freed under them. Only
// the first use of OpenSSL can prevent that.
void InitOpenSsl() { OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr); }

std::string Contents(const Bio& bio) {
  char* data = nullptr;
  const auto size = BIO_get_mem_data(bio.get(), &data);
  return {data, static_cast<size_t>(size)};
}

Credential ToPem(const Certificate& certificate, const Key& key) {
  const Bio first(BIO_new(BIO_s_mem()));
  const Bio second(BIO_new(BIO_s_mem()));
  PEM_write_bio_X509(first.get(), certificate.get());
  PEM_write_bio_PrivateKey(second.get(), key.get(), nullptr, nullptr, 0,
                           nullptr, nullptr);
  return {Contents(first), Contents(second)};
}

absl::StatusOr<Credential> Generate() {
  InitOpenSsl();
  const Key key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  const Certificate certificate(X509_new());
  X509* const x = certificate.get();
  const Extension names(
      X509V3_EXT_conf_nid(nullptr, nullptr, NID_subject_alt_name,
                          StrCat("DNS:", kServerName).c_str()));
  // Valid from long ago and without end, so that clocks do not matter.
  const bool made =
      key && certificate && names && X509_set_version(x, X509_VERSION_3) &&
      ASN1_INTEGER_set(X509_get_serialNumber(x), 1) &&
      ASN1_TIME_set_string_X509(X509_getm_notBefore(x), "19700101000000Z") &&
      ASN1_TIME_set_string_X509(X509_getm_notAfter(x), "99991231235959Z") &&
      X509_NAME_add_entry_by_txt(
          X509_get_subject_name(x), "CN", MBSTRING_ASC,
          reinterpret_cast<const unsigned char*>(kServerName), -1, -1, 0) &&
      X509_set_issuer_name(x, X509_get_subject_name(x)) &&
      X509_add_ext(x, names.get(), -1) && X509_set_pubkey(x, key.get()) &&
      X509_sign(x, key.get(), EVP_sha256());
  if (!made) return absl::InternalError("OpenSSL could not make a certificate");
  return ToPem(certificate, key);
}

absl::StatusOr<Credential> Parse(const std::string& pem, std::string source) {
  const auto open = [&] {
    return Bio(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
  };
  // Without this, OpenSSL would ask the terminal for a passphrase.
  pem_password_cb* const no_password = [](char*, int, int, void*) {
    return -1;
  };
  const Certificate certificate(
      PEM_read_bio_X509(open().get(), nullptr, no_password, nullptr));
  const Key key(
      PEM_read_bio_PrivateKey(open().get(), nullptr, no_password, nullptr));
  if (!certificate || !key ||
      !X509_check_private_key(certificate.get(), key.get())) {
    return wire::Invalid(
        "the credential in ", source,
        " is not a PEM certificate with its key; copy the whole file again, or "
        "make one with `muster credential new`");
  }
  Credential credential = ToPem(certificate, key);
  credential.source = std::move(source);
  return credential;
}

absl::StatusOr<Credential> Read(const std::string& path) {
  constexpr size_t kLargest = 1 << 16;
  const std::string name = wire::Quote(path);
  struct stat info{};
  std::ifstream file(path, std::ios::binary);
  if (!file || stat(path.c_str(), &info) != 0) {
    return absl::ErrnoToStatus(errno,
                               StrCat("cannot read the credential ", name));
  }
  // The user can mend only a file of their own; others are mounted secrets.
  if (S_ISREG(info.st_mode) && info.st_uid == geteuid() &&
      (info.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    return absl::PermissionDeniedError(
        StrCat("others can access the credential; run: chmod 600 ", name));
  }
  std::string pem(kLargest, '\0');
  file.read(pem.data(), kLargest);
  pem.resize(file.gcount());
  return Parse(pem, name);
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

absl::StatusOr<std::string> DefaultCredentialPath() {
  std::string base = wire::GetEnv("XDG_CONFIG_HOME");
  if (base.empty()) {
    const std::string home = wire::GetEnv("HOME");
    if (home.empty()) {
      return absl::FailedPreconditionError(
          "HOME is not set, so set MUSTER_CREDENTIAL to the credential's path");
    }
    base = home + "/.config";
  }
  return base + "/muster/credential.pem";
}

absl::Status CreateCredential(const std::string& path) {
  MUSTER_ASSIGN_OR_RETURN(const Credential credential, Generate());
  const std::string pem = credential.certificate + credential.key;
  const std::string what =
      StrCat("cannot create the credential ", wire::Quote(path));
  std::error_code ignored;  // mkstemp reports a folder that is not there.
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(),
                                      ignored);
  // link() is atomic even on NFS, and the file is complete before it appears.
  std::string draft = path + ".XXXXXX";
  const int fd = mkostemp(draft.data(), O_CLOEXEC);
  if (fd < 0) return absl::ErrnoToStatus(errno, what);
  errno = ENOSPC;  // What a short write means.
  const bool made = write(fd, pem.data(), pem.size()) == std::ssize(pem) &&
                    fsync(fd) == 0 && link(draft.c_str(), path.c_str()) == 0;
  const int error = made ? 0 : errno;
  close(fd);
  unlink(draft.c_str());
  return absl::ErrnoToStatus(error, what);
}

absl::StatusOr<Security> LoadSecurity(std::string_view credential,
                                      std::optional<bool> insecure) {
  if (!insecure.has_value() && credential.empty()) {
    MUSTER_ASSIGN_OR_RETURN(insecure, InsecureFromEnvironment());
  }
  if (insecure.value_or(false)) return Security();
  InitOpenSsl();
  const std::string given = credential.empty()
                                ? wire::GetEnv("MUSTER_CREDENTIAL")
                                : std::string(credential);
  if (absl::StrContains(given, kPemStart)) {
    // Secrets stores often keep line ends as a backslash and an n.
    return Parse(absl::StrReplaceAll(given, {{"\\n", "\n"}}),
                 credential.empty() ? "MUSTER_CREDENTIAL" : "the options");
  }
  constexpr size_t kLongestPath = 200;
  if (given.size() > kLongestPath && access(given.c_str(), F_OK) != 0) {
    // It may be a mangled key, which must stay out of logs.
    return wire::Invalid("the credential is neither PEM nor a file's path");
  }
  if (!given.empty()) return Read(given);
  MUSTER_ASSIGN_OR_RETURN(const std::string path, DefaultCredentialPath());
  if (access(path.c_str(), F_OK) != 0) {
    absl::Status created = CreateCredential(path);
    if (!created.ok() && !absl::IsAlreadyExists(created)) return created;
  }
  return Read(path);
}

}  // namespace muster::transport
