// The client's side of grpc_carrier.h.
#include <grpcpp/generic/generic_stub.h>

#include <unistd.h>

#include <chrono>
#include <mutex>
#include <thread>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "muster/v1/service.grpc.pb.h"
#include "transport/grpc_carrier.h"
#include "transport/grpc_channels.h"
#include "transport/grpc_link.h"
#include "wire/text.h"

namespace muster::transport {
namespace {

using absl::StrCat;

class ClientLink final : public GrpcLink<grpc::GenericClientAsyncReaderWriter> {
 public:
  ClientLink(grpc::CompletionQueue& queue, wire::Endpoint endpoint,
             Channels& channels, std::unique_ptr<LinkHandler> handler,
             std::shared_ptr<void> lease)
      : GrpcLink(queue),
        lease_(std::move(lease)),
        endpoint_(std::move(endpoint)),
        line_(channels.To(endpoint_)),
        security_(channels.security()),
        stub_(line_->channel),
        call_(stub_.PrepareCall(&context_, "/muster.v1.CoordinatorService/Link",
                                &queue)) {
    Adopt(call_.get(), std::move(handler));
  }

  void Start() { call_->StartCall(&on_open()); }

 private:
  void Cancel() override {
    if (heard()) line_->fell_silent = true;
    context_.TryCancel();
  }
  bool CanFinishWhileReading() const override { return false; }
  void StartFinish(Completion* done) override { call_->Finish(&status_, done); }
  absl::Status Conclude() override {
    line_->vacant = true;
    return Explain(status_, endpoint_, security_);
  }

  std::shared_ptr<void> lease_;
  wire::Endpoint endpoint_;
  const std::shared_ptr<Line> line_;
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
  explicit GrpcDialer(Security security) : channels_(std::move(security)) {}

  ~GrpcDialer() override {
    lease_.reset();
    released_.WaitForNotification();
  }

  Link* Dial(const wire::Endpoint& endpoint,
             std::unique_ptr<LinkHandler> handler) override {
    auto* link = new ClientLink(carrier_->queue, endpoint, channels_,
                                std::move(handler), lease_);
    link->Start();
    return link;
  }

 private:
  Channels channels_;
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
  Channels channels(security);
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
    Stub stub(channels.To(endpoint)->channel);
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
  return absl::UnavailableError(
      StrCat(wire::kCannotReach, absl::StrJoin(causes, "; or at ")));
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
