// The client's side of grpc_carrier.h.
#include <grpcpp/generic/generic_stub.h>

#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <mutex>
#include <thread>

#include "absl/base/no_destructor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "muster/v1/service.grpc.pb.h"
#include "transport/grpc_carrier.h"
#include "transport/grpc_link.h"
#include "wire/environment.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::transport {
namespace {

using absl::StrCat;
using absl::StrContains;

// A credential with its TLS context, which takes milliseconds to make.
struct Identity {
  explicit Identity(Security given)
      : security(std::move(given)),
        credentials(security
                        ? grpc::SslCredentials({security->roots, security->key,
                                                security->certificate})
                        : grpc::InsecureChannelCredentials()) {}

  Security security;
  std::shared_ptr<grpc::ChannelCredentials> credentials;
};

// A channel of its own, which inherits no backoff from any other.
std::shared_ptr<grpc::Channel> NewChannel(const wire::Endpoint& endpoint,
                                          const Identity& identity) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY,
                   wire::GetEnv("MUSTER_USE_PROXY") == "1" ? 1 : 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  arguments.SetInt(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, kWindowBytes);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  arguments.SetMaxReceiveMessageSize(wire::kMaxValue);
  if (identity.security && !identity.security->from_site) {
    arguments.SetSslTargetNameOverride(kServerName);
  }
  return grpc::CreateCustomChannel(StrCat("dns:///", endpoint.ToString()),
                                   identity.credentials, arguments);
}

// gRPC gives every failure to connect one code, so its text has to tell.
absl::Status Explain(const grpc::Status& status, const wire::Endpoint& endpoint,
                     const Security& security) {
  const std::string& text = status.error_message();
  const std::string who = StrCat("the coordinator at ", endpoint.ToString());
  if (security && StrContains(text, "certificate has expired")) {
    return absl::UnavailableError("its certificate has expired");
  }
  if (security && StrContains(text, "not in peer certificate")) {
    return absl::UnauthenticatedError(
        StrCat(who, " has a certificate for another name"));
  }
  if (security && security->issued &&
      StrContains(text, "certificate verify failed")) {
    return absl::UnauthenticatedError(StrCat(
        who, " has no daemon's certificate from the CA in ", security->source));
  }
  if (security && StrContains(text, "certificate verify failed")) {
    return absl::UnauthenticatedError(StrCat(
        who, " has another credential than the one in ", security->source,
        "; copy the coordinator's (by default ~/.config/muster/credential.pem "
        "on its host) to this host, or set "
        "MUSTER_CREDENTIAL to it; for a shared daemon, ask its operator for "
        "one"));
  }
  if (security && StrContains(text, "wrong version number")) {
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

  if (StrContains(text, "resolving") || StrContains(text, "lookup")) {
    return absl::UnavailableError(
        StrCat("name resolution failed for ", wire::Quote(endpoint.host)));
  }
  if (status.error_code() == grpc::StatusCode::DEADLINE_EXCEEDED) {
    return absl::UnavailableError("it does not answer");
  }
  if (StrContains(text, "Connection refused")) {
    return absl::UnavailableError("connection refused");
  }
  const bool was_rebuffed =
      StrContains(text, "failed to connect") &&
      (StrContains(text, "closed") || StrContains(text, "reset"));
  if (!security && was_rebuffed) {
    return absl::PermissionDeniedError(StrCat(
        who,
        " closes connections at once, as it would if it expects TLS; give "
        "--insecure or MUSTER_INSECURE=1 to both ends or to neither"));
  }
  if (security && security->issued &&
      (was_rebuffed || StrContains(text, "alert"))) {
    return absl::PermissionDeniedError(
        StrCat(who,
               " closes connections at once, as it would if it does not accept "
               "the credential in ",
               security->source));
  }
  return absl::UnavailableError(
      status.ok() ? "it closed the link" : wire::Printable(text, wire::kKiB));
}

class ClientLink final : public GrpcLink<grpc::GenericClientAsyncReaderWriter> {
 public:
  ClientLink(grpc::CompletionQueue& queue, wire::Endpoint endpoint,
             const Identity& identity, std::unique_ptr<LinkHandler> handler,
             std::shared_ptr<void> lease)
      : GrpcLink(queue),
        lease_(std::move(lease)),
        endpoint_(std::move(endpoint)),
        security_(identity.security),
        stub_(NewChannel(endpoint_, identity)),
        call_(stub_.PrepareCall(&context_, "/muster.v1.CoordinatorService/Link",
                                &queue)) {
    Adopt(call_.get(), std::move(handler));
  }

  void Start() { call_->StartCall(&on_open()); }

 private:
  void Cancel() override { context_.TryCancel(); }
  bool CanFinishWhileReading() const override { return false; }
  void StartFinish(Completion* done) override { call_->Finish(&status_, done); }
  absl::Status Cause() const override {
    return Explain(status_, endpoint_, security_);
  }

  std::shared_ptr<void> lease_;
  wire::Endpoint endpoint_;
  const Security security_;
  grpc::GenericStub stub_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;
  grpc::Status status_;
};

// The thread that serves all of a process's links, while it has a dialer.
struct Carrier {
  static std::shared_ptr<Carrier> Get() {
    static std::mutex mutex;
    static absl::NoDestructor<std::weak_ptr<Carrier>> current;
    const std::scoped_lock lock(mutex);
    std::shared_ptr<Carrier> carrier = current->lock();
    // A forked child has its parent's without the thread.
    if (carrier == nullptr || carrier->pid != getpid()) {
      *current = carrier = std::make_shared<Carrier>();
    }
    return carrier;
  }

  ~Carrier() {
    queue.Shutdown();
    thread.join();
  }

  const pid_t pid = getpid();
  grpc::CompletionQueue queue;
  std::thread thread{[this] { RunCompletions(queue); }};
};

class GrpcDialer final : public Dialer {
 public:
  explicit GrpcDialer(Security security) : identity_(std::move(security)) {}

  ~GrpcDialer() override {
    lease_.reset();
    released_.WaitForNotification();
  }

  Link* Dial(const wire::Endpoint& endpoint,
             std::unique_ptr<LinkHandler> handler) override {
    Refresh();
    auto* link = new ClientLink(carrier_->queue, endpoint, identity_,
                                std::move(handler), lease_);
    link->Start();
    return link;
  }

 private:
  // Reads the credential again, unless it is a file that has not changed.
  void Refresh() {
    if (!identity_.security || identity_.security->path.empty()) return;
    const std::string& path = identity_.security->path;
    std::error_code ignored;
    const auto written = std::filesystem::last_write_time(path, ignored);
    if (written == written_ && !std::filesystem::is_directory(path, ignored)) {
      return;
    }
    // A file that is being replaced may be unreadable for a moment.
    absl::StatusOr<Credential> fresh = ReadCredential(path);
    if (!fresh.ok()) return;
    written_ = written;
    if (*fresh != identity_.security) identity_ = Identity(*std::move(fresh));
  }

  Identity identity_;
  std::filesystem::file_time_type written_;  // The file, as last read.
  const std::shared_ptr<Carrier> carrier_ = Carrier::Get();
  absl::Notification released_;
  // Held by the dialer and by each of its links.
  std::shared_ptr<void> lease_{nullptr, [this](void*) { released_.Notify(); }};
};

using Stub = v1::CoordinatorService::Stub;

grpc::Status Invoke(Stub& stub, const v1::OperatorRequest& in,
                    v1::OperatorResponse& out,
                    std::chrono::milliseconds patience) {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + patience);
  if (in.has_drain()) {
    return stub.Drain(&context, in.drain(), out.mutable_drain());
  }
  if (in.has_evict()) {
    return stub.Evict(&context, in.evict(), out.mutable_evict());
  }
  if (in.has_cancel()) {
    return stub.Cancel(&context, in.cancel(), out.mutable_cancel());
  }
  if (in.has_events()) {
    return stub.Events(&context, in.events(), out.mutable_events());
  }
  return stub.Status(&context, in.status(), out.mutable_status());
}

absl::StatusOr<v1::OperatorResponse> CallLeader(
    const std::vector<wire::Endpoint>& endpoints, const Security& security,
    const v1::OperatorRequest& request) {
  v1::OperatorRequest probe;
  probe.mutable_events()->set_after_unix_us(INT64_MAX);
  std::vector<std::string> causes;
  // Long enough for a failover.
  const Instant deadline = MonotonicNow() + absl::Seconds(5);
  for (size_t i = 0;; i = (i + 1) % endpoints.size()) {
    if (i == 0 && !causes.empty()) {
      if (MonotonicNow() > deadline) break;
      causes.clear();
      absl::SleepFor(absl::Milliseconds(200));
    }
    const wire::Endpoint& endpoint = endpoints[i];
    Stub stub(NewChannel(endpoint, Identity(security)));
    v1::OperatorResponse response;
    // A call with an effect is made once, so a harmless one finds the leader.
    grpc::Status status =
        endpoints.size() == 1
            ? grpc::Status::OK
            : Invoke(stub, probe, response, std::chrono::seconds(2));
    const bool leads = status.ok();
    if (leads) {
      status = Invoke(stub, request, response, std::chrono::seconds(10));
    }
    if (status.ok()) return response;
    absl::Status error =
        status.error_details() == kServerName
            ? absl::Status(static_cast<absl::StatusCode>(status.error_code()),
                           status.error_message())
            : Explain(status, endpoint, security);
    if (!absl::IsUnavailable(error)) return error;
    causes.push_back(StrCat(endpoint.ToString(), ": ", error.message()));
    if (leads) break;
  }
  return absl::UnavailableError(StrCat("cannot reach the coordinator at ",
                                       absl::StrJoin(causes, "; or at ")));
}

}  // namespace

std::unique_ptr<Dialer> NewGrpcDialer(Security security) {
  return std::make_unique<GrpcDialer>(std::move(security));
}

Operate DialOperations(const std::vector<wire::Endpoint>& endpoints,
                       const Security& security) {
  return std::bind_front(CallLeader, endpoints, security);
}

}  // namespace muster::transport
