#include "transport/certificates.h"

#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "wire/error.h"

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
using Extensions = std::vector<std::pair<int, std::string>>;

constexpr std::string_view kAuthorityName = "muster CA ";

// gRPC's threads outlive main, and crash if OpenSSL is freed under them. Only
// the first use of OpenSSL can prevent that.
void InitOpenSsl() { OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr); }

// Without this, OpenSSL would ask the terminal for a passphrase.
int NoPassword(char*, int, int, void*) { return -1; }

Bio Open(const std::string& pem) {
  return Bio(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
}

std::string Written(const auto& write) {
  const Bio bio(BIO_new(BIO_s_mem()));
  write(bio.get());
  char* data = nullptr;
  const auto size = BIO_get_mem_data(bio.get(), &data);
  return {data, static_cast<size_t>(size)};
}

std::string ToPem(const Certificate& certificate) {
  return Written([&](BIO* bio) { PEM_write_bio_X509(bio, certificate.get()); });
}

std::string ToPem(const Key& key) {
  return Written([&](BIO* bio) {
    PEM_write_bio_PrivateKey(bio, key.get(), nullptr, nullptr, 0, nullptr,
                             nullptr);
  });
}

Key ReadKey(const std::string& pem) {
  return Key(
      PEM_read_bio_PrivateKey(Open(pem).get(), nullptr, NoPassword, nullptr));
}

std::vector<Certificate> ReadCertificates(const std::string& pem) {
  std::vector<Certificate> all;
  const Bio bio = Open(pem);
  while (X509* next =
             PEM_read_bio_X509(bio.get(), nullptr, NoPassword, nullptr)) {
    all.emplace_back(next);
  }
  return all;
}

std::string CommonName(const Certificate& certificate) {
  const X509_NAME* subject = X509_get_subject_name(certificate.get());
  const int index = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
  if (index < 0) return "";
  unsigned char* text = nullptr;
  const int size = ASN1_STRING_to_UTF8(
      &text, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, index)));
  std::string name(reinterpret_cast<char*>(text), std::max(size, 0));
  OPENSSL_free(text);
  return name;
}

absl::Time ToTime(const ASN1_TIME* time) {
  tm parts{};
  ASN1_TIME_to_tm(time, &parts);
  return absl::FromTM(parts, absl::UTCTimeZone());
}

bool IsSelfSigned(const Certificate& certificate) {
  return X509_self_signed(certificate.get(), 0) == 1;
}

// Signed by `signer`, or else by itself. With no `days` it never expires.
absl::StatusOr<std::string> Make(const std::string& name,
                                 const Extensions& extensions,
                                 const Credential* signer = nullptr,
                                 int days = 0) {
  InitOpenSsl();
  const Key key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  const Certificate certificate(X509_new());
  X509* const x = certificate.get();
  const std::vector<Certificate> chain =
      ReadCertificates(signer == nullptr ? "" : signer->certificate);
  X509* const issuer = signer == nullptr ? x : chain.front().get();
  const Key signing = ReadKey(signer == nullptr ? "" : signer->key);
  // Valid from long ago, so that a clock that is behind does not matter.
  bool made =
      key && certificate && X509_set_version(x, X509_VERSION_3) &&
      ASN1_INTEGER_set_int64(
          X509_get_serialNumber(x),
          absl::Uniform<int64_t>(absl::BitGen(), 1, INT64_MAX)) &&
      ASN1_TIME_set_string_X509(X509_getm_notBefore(x), "19700101000000Z") &&
      (days == 0 ? ASN1_TIME_set_string_X509(X509_getm_notAfter(x),
                                             "99991231235959Z") != 0
                 : X509_time_adj_ex(X509_getm_notAfter(x), days, 0, nullptr) !=
                       nullptr) &&
      X509_NAME_add_entry_by_txt(
          X509_get_subject_name(x), "CN", MBSTRING_UTF8,
          reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0) &&
      X509_set_issuer_name(x, X509_get_subject_name(issuer)) &&
      X509_set_pubkey(x, key.get());
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer, x, nullptr, nullptr, 0);
  for (const auto& [id, value] : extensions) {
    const Extension extension(
        X509V3_EXT_conf_nid(nullptr, &context, id, value.c_str()));
    made = made && extension && X509_add_ext(x, extension.get(), -1);
  }
  if (!made || !X509_sign(x, (signing ? signing : key).get(), EVP_sha256())) {
    return absl::InternalError("OpenSSL could not make a certificate");
  }
  return ToPem(certificate) + ToPem(key);
}

}  // namespace

absl::StatusOr<Credential> ParseCredential(const std::string& pem,
                                           std::string source) {
  InitOpenSsl();
  const Key key = ReadKey(pem);
  const std::vector<Certificate> all = ReadCertificates(pem);
  const auto own = std::ranges::find_if(all, [&](const Certificate& each) {
    return key && X509_check_private_key(each.get(), key.get()) == 1;
  });
  ERR_clear_error();
  if (own == all.end()) {
    return wire::Invalid(
        "the credential in ", source,
        " is not a PEM certificate with its key; copy the whole file again, or "
        "make one with `muster credential new`");
  }
  Credential credential{
      .certificate = ToPem(*own),
      .key = ToPem(key),
      .name = CommonName(*own),
      .issued = !IsSelfSigned(*own),
      .may_serve =
          X509_check_purpose(own->get(), X509_PURPOSE_SSL_SERVER, 0) == 1,
      .not_before = ToTime(X509_get0_notBefore(own->get())),
      .not_after = ToTime(X509_get0_notAfter(own->get())),
      .source = std::move(source)};
  if (!credential.issued) {
    credential.roots = credential.certificate;
    credential.is_authority = credential.name.starts_with(kAuthorityName);
    return credential;
  }
  for (const Certificate& each : all) {
    if (IsSelfSigned(each)) {
      credential.roots += ToPem(each);
      credential.from_site =
          credential.from_site || !CommonName(each).starts_with(kAuthorityName);
    } else if (X509_cmp(each.get(), own->get()) != 0) {
      credential.certificate += ToPem(each);
    }
  }
  if (credential.roots.empty()) {
    return wire::Invalid(
        "the credential in ", credential.source,
        " lacks the root certificate of its CA; add it to the file");
  }
  return credential;
}

absl::StatusOr<std::string> MakeSelfSigned() {
  return Make(kServerName,
              {{NID_subject_alt_name, StrCat("DNS:", kServerName)}});
}

absl::StatusOr<std::string> MakeAuthority() {
  return Make(StrCat(kAuthorityName,
                     absl::Hex(absl::Uniform<uint64_t>(absl::BitGen()))),
              {{NID_basic_constraints, "critical,CA:TRUE"},
               {NID_key_usage, "critical,keyCertSign"},
               {NID_subject_key_identifier, "hash"}});
}

absl::StatusOr<std::string> Issue(const Credential& authority,
                                  const std::string& name, bool for_daemon,
                                  int days) {
  constexpr size_t kLongestName = 64;
  // A comma would end the name in MUSTER_ADMIT, and a slash in a job's.
  if (name.empty() || name.size() > kLongestName ||
      name.find_first_of(",/") != std::string::npos) {
    return wire::Invalid("a name has 1 to ", kLongestName,
                         " bytes, and no comma or slash");
  }
  if (X509_check_ca(ReadCertificates(authority.certificate).front().get()) ==
      0) {
    return wire::Invalid(
        "the credential in ", authority.source,
        " is no CA; make one with `muster credential new --ca`");
  }
  // A user's credential must not be able to pose as the daemon.
  Extensions extensions = {
      {NID_basic_constraints, "critical,CA:FALSE"},
      {NID_authority_key_identifier, "keyid,issuer"},
      {NID_ext_key_usage, for_daemon ? "serverAuth,clientAuth" : "clientAuth"}};
  if (for_daemon) {
    in6_addr address{};
    const bool numeric = inet_pton(AF_INET, name.c_str(), &address) == 1 ||
                         inet_pton(AF_INET6, name.c_str(), &address) == 1;
    extensions.emplace_back(
        NID_subject_alt_name,
        StrCat("DNS:", kServerName, numeric ? ",IP:" : ",DNS:", name));
  }
  MUSTER_ASSIGN_OR_RETURN(const std::string pem,
                          Make(name, extensions, &authority, days));
  return StrCat(pem, authority.certificate,
                authority.issued ? authority.roots : "");
}

}  // namespace muster::transport
