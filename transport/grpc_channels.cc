#include "transport/grpc_channels.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "transport/grpc_link.h"
#include "wire/environment.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::transport {
namespace {

using absl::StrCat;
using Credentials = std::shared_ptr<grpc::ChannelCredentials>;

// Within this, TCP never waits more than 8 s to try a silent host again.
constexpr absl::Duration kLineLife = absl::Seconds(20);
// After a silence, a partition may heal at any moment before the daemon's
// timeout, which TCP's backoff would miss. So this many dials start afresh.
constexpr int kHastyDials = 3;

Credentials CredentialsFor(const Security& security) {
  if (!security) return grpc::InsecureChannelCredentials();
  return grpc::SslCredentials(
      {security->roots, security->key, security->certificate});
}

// A channel of its own, which inherits no backoff from any other.
std::shared_ptr<grpc::Channel> NewChannel(const wire::Endpoint& endpoint,
                                          const Security& security,
                                          const Credentials& credentials) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY,
                   wire::GetEnv("MUSTER_USE_PROXY") == "1" ? 1 : 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  arguments.SetInt(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, kWindowBytes);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  // A line that is no longer used lets go of its connection.
  arguments.SetInt(GRPC_ARG_CLIENT_IDLE_TIMEOUT_MS,
                   absl::ToInt64Milliseconds(kLineLife));
  arguments.SetMaxReceiveMessageSize(wire::kMaxValue);
  if (security && !security->from_site) {
    arguments.SetSslTargetNameOverride(kServerName);
  }
  return grpc::CreateCustomChannel(StrCat("dns:///", endpoint.ToString()),
                                   credentials, arguments);
}

bool IsAlive(const Line& line) {
  const auto state = line.channel->GetState(/*try_to_connect=*/false);
  return MonotonicNow() < line.expires &&
         (state == GRPC_CHANNEL_CONNECTING || state == GRPC_CHANNEL_READY);
}

}  // namespace

Channels::Channels(Security security)
    : security_(std::move(security)), credentials_(CredentialsFor(security_)) {}

std::shared_ptr<Line> Channels::To(const wire::Endpoint& endpoint) {
  Peer& peer = peers_[endpoint.ToString()];
  if (peer.line != nullptr && peer.line->fell_silent) {
    peer.hasty_dials = kHastyDials;
  }
  if (peer.hasty_dials > 0) {
    --peer.hasty_dials;
  } else if (peer.line != nullptr && peer.line->vacant.exchange(false) &&
             IsAlive(*peer.line)) {
    return peer.line;
  }
  Refresh();
  peer.line =
      std::make_shared<Line>(NewChannel(endpoint, security_, credentials_),
                             MonotonicNow() + kLineLife);
  return peer.line;
}

void Channels::Refresh() {
  if (!security_ || security_->path.empty()) return;
  const std::string& path = security_->path;
  std::error_code ignored;
  const auto written = std::filesystem::last_write_time(path, ignored);
  if (written == written_ && !std::filesystem::is_directory(path, ignored)) {
    return;
  }
  // A file that is being replaced may be unreadable for a moment.
  absl::StatusOr<Credential> fresh = ReadCredential(path);
  if (!fresh.ok()) return;
  written_ = written;
  if (*fresh == security_) return;
  security_ = *std::move(fresh);
  credentials_ = CredentialsFor(security_);
}

// gRPC gives every failure to connect one code, so its text has to tell.
absl::Status Explain(const grpc::Status& status, const wire::Endpoint& endpoint,
                     const Security& security) {
  const std::string& text = status.error_message();
  const std::string who = StrCat("the coordinator at ", endpoint.ToString());
  if (security && text.contains("certificate has expired")) {
    return absl::UnavailableError("its certificate has expired");
  }
  if (security && text.contains("not in peer certificate")) {
    return absl::UnauthenticatedError(
        StrCat(who, " has a certificate for another name"));
  }
  if (security && security->issued &&
      text.contains("certificate verify failed")) {
    return absl::UnauthenticatedError(StrCat(
        who, " has no daemon's certificate from the CA in ", security->source));
  }
  if (security && text.contains("certificate verify failed")) {
    return absl::UnauthenticatedError(StrCat(
        who, " has another credential than the one in ", security->source,
        "; copy the coordinator's (by default ~/.config/muster/credential.pem "
        "on its host) to this host, or set "
        "MUSTER_CREDENTIAL to it; for a shared daemon, ask its operator for "
        "one"));
  }
  if (security && text.contains("wrong version number")) {
    return absl::UnauthenticatedError(
        StrCat(who,
               " does not speak TLS; another program may have the port, or if "
               "it runs with --insecure, give this end "
               "--insecure or MUSTER_INSECURE=1 too"));
  }
  if (status.error_code() == grpc::StatusCode::UNIMPLEMENTED) {
    return absl::UnauthenticatedError(
        StrCat("the gRPC server at ", endpoint.ToString(), " is not muster"));
  }

  if (text.contains("resolving") || text.contains("lookup")) {
    return absl::UnavailableError(
        StrCat("name resolution failed for ", wire::Quote(endpoint.host)));
  }
  if (status.error_code() == grpc::StatusCode::DEADLINE_EXCEEDED) {
    return absl::UnavailableError("it does not answer");
  }
  if (text.contains("Connection refused")) {
    return absl::UnavailableError("connection refused");
  }
  const bool was_rebuffed = text.contains("failed to connect") &&
                            (text.contains("closed") || text.contains("reset"));
  if (!security && was_rebuffed) {
    return absl::PermissionDeniedError(StrCat(
        who,
        " closes connections at once, as it would if it expects TLS; give "
        "--insecure or MUSTER_INSECURE=1 to both ends or to neither"));
  }
  if (security && security->issued &&
      (was_rebuffed || text.contains("alert"))) {
    return absl::PermissionDeniedError(
        StrCat(who,
               " closes connections at once, as it would if it does not accept "
               "the credential in ",
               security->source));
  }
  return absl::UnavailableError(
      status.ok() ? "it closed the link" : wire::Printable(text, wire::kKiB));
}

}  // namespace muster::transport
