#include "server/server.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "server/shell.h"
#include "transport/grpc_carrier.h"
#include "transport/local_operations.h"
#include "transport/unix_carrier.h"
#include "wire/error.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::server {
namespace {

absl::Status CheckServes(const transport::Credential& credential) {
  if (credential.may_serve) return absl::OkStatus();
  return wire::Invalid("the credential in ", credential.source,
                       " is a user's; a daemon needs one from `muster "
                       "credential issue --daemon`");
}

class Daemon final : public Server {
 public:
  explicit Daemon(ServerOptions options) : options_(std::move(options)) {}

  ~Daemon() override {
    shell_.Stop();
    if (keeper_.joinable()) keeper_.join();
    desk_.reset();
    listener_.reset();
  }

  absl::Status Start() {
    if (!options_.storage) shell_.Lead({});
    MUSTER_RETURN_IF_ERROR(Listen());
    // Operators' commands try the default address anyway.
    const wire::Endpoint own = endpoint();
    const bool at_default =
        own.port == wire::kDefaultPort &&
        (own.host == "127.0.0.1" || own.host == "localhost" ||
         own.host == "0.0.0.0" || own.host == "::");
    if (options_.core.embedded && !at_default) {
      MUSTER_ASSIGN_OR_RETURN(desk_,
                              transport::ListenForLocalOperators(
                                  std::bind_front(&Daemon::Operate, this)));
    }
    if (!options_.storage) return absl::OkStatus();
    MUSTER_ASSIGN_OR_RETURN(storage_, options_.storage(endpoint()));
    if (storage_->contested()) shell_.Contest();
    keeper_ = std::thread([this] {
      const absl::Status end = KeepJournal(*storage_, shell_);
      if (!end.ok() && options_.on_failure) options_.on_failure(end);
      shell_.StandBy("it is stopping");
    });
    shell_.AwaitStanding();
    return absl::OkStatus();
  }

  wire::Endpoint endpoint() const override { return listener_->endpoint(); }
  bool HasRanks() override { return shell_.HasRanks(); }
  Vitals vitals() override { return shell_.vitals(); }

  absl::StatusOr<v1::OperatorResponse> Operate(
      const v1::OperatorRequest& request) override {
    return shell_.Operate({}, request);
  }

  absl::Status Renew(const transport::Credential& credential) override {
    if (port_ == nullptr || !options_.security ||
        credential.issued != options_.security->issued ||
        credential.is_authority ||
        (!credential.issued && credential.name != options_.security->name)) {
      return wire::Invalid("a credential of another kind needs a restart");
    }
    MUSTER_RETURN_IF_ERROR(CheckServes(credential));
    return port_->Renew(credential);
  }

 private:
  absl::Status Listen() {
    const auto accept = [this](transport::Link* link) {
      return shell_.Accept(link, CallerOf(link->PeerName()));
    };
    if (options_.listen.is_unix()) {
      MUSTER_ASSIGN_OR_RETURN(listener_,
                              transport::ListenUnix(options_.listen, accept,
                                                    options_.core.embedded));
      return absl::OkStatus();
    }
    if (options_.security) {
      MUSTER_RETURN_IF_ERROR(CheckServes(*options_.security));
    }
    const auto operate = [this](const std::string& peer,
                                const v1::OperatorRequest& request)
        -> absl::StatusOr<v1::OperatorResponse> {
      MUSTER_ASSIGN_OR_RETURN(const core::Caller caller, CallerOf(peer));
      return shell_.Operate(caller, request);
    };
    MUSTER_ASSIGN_OR_RETURN(
        auto port, transport::ListenGrpc(options_.listen, options_.security,
                                         accept, operate));
    port_ = port.get();
    listener_ = std::move(port);
    return absl::OkStatus();
  }

  // `name` is from a certificate that TLS has verified.
  absl::StatusOr<core::Caller> CallerOf(const std::string& name) const {
    if (options_.listen.is_unix() || !options_.security) return core::Caller();
    const transport::Credential& own = *options_.security;
    if (!own.issued) {
      if (name == own.name) return core::Caller();
      return absl::UnauthenticatedError(
          "the daemon's own credential is self-signed, so it takes no other");
    }
    if (!wire::CheckName("", name).ok() || name.contains('/')) {
      return absl::UnauthenticatedError(absl::StrCat(
          "the common name in the credential, ", wire::Quote(name),
          ", cannot be a user's: it must be printable, with no slash"));
    }
    return core::Caller{
        name,
        name == own.name || std::ranges::contains(options_.operators, name)};
  }

  const ServerOptions options_;
  Shell shell_{options_};
  std::unique_ptr<Storage> storage_;
  std::unique_ptr<transport::Listener> listener_;
  transport::GrpcListener* port_ =
      nullptr;  // The same, unless on a Unix socket.
  std::unique_ptr<transport::Listener> desk_;
  std::thread keeper_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(ServerOptions options) {
  auto daemon = std::make_unique<Daemon>(std::move(options));
  MUSTER_RETURN_IF_ERROR(daemon->Start());
  return daemon;
}

}  // namespace muster::server
