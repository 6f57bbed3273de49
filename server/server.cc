#include "server/server.h"

#include <mutex>
#include <thread>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/random/random.h"
#include "transport/grpc_carrier.h"
#include "transport/unix_carrier.h"
#include "wire/condition.h"
#include "wire/error.h"

namespace muster::server {
namespace {

using core::Coordinator;
using Input = Coordinator::Input;
using LinkId = Coordinator::LinkId;

// How long a link that is closing may take over its last frames.
constexpr absl::Duration kLastWords = absl::Milliseconds(500);

core::Options CoreOptions(const ServerOptions& options) {
  core::Options core = options.core;
  core.journaled = options.journal != nullptr;
  core.seed = absl::Uniform<uint64_t>(absl::BitGen());
  return core;
}

class Shell final : public Server, public transport::Operations {
 public:
  explicit Shell(ServerOptions options)
      : options_(std::move(options)),
        core_(CoreOptions(options_), options_.journal != nullptr
                                         ? options_.journal->records()
                                         : Coordinator::Records()) {}

  ~Shell() override {
    Event([this] {
      stopping_ = true;
      core_.Stop(absl::UnavailableError(
          options_.core.embedded
              ? "the coordinator inside `muster run` has stopped"
              : "the coordinator was stopped, and keeps no state"));
    });
    {
      std::unique_lock lock(mutex_);
      changed_.WaitUntil(lock, MonotonicNow() + kLastWords,
                         [this] { return peers_.empty(); });
    }
    changed_.NotifyAll();
    clock_.join();
    listener_.reset();
  }

  absl::Status Listen() {
    auto accept = [this](transport::Link* link) {
      return std::make_unique<Peer>(*this, link);
    };
    MUSTER_ASSIGN_OR_RETURN(
        listener_,
        options_.listen.is_unix()
            ? transport::ListenUnix(options_.listen, accept)
            : transport::ListenGrpc(options_.listen, options_.security, accept,
                                    *this));
    return absl::OkStatus();
  }

  wire::Endpoint endpoint() const override { return listener_->endpoint(); }

  bool HasRanks() override {
    const std::scoped_lock lock(mutex_);
    return core_.HasRanks();
  }

  absl::StatusOr<v1::StatusResponse> Status(
      const v1::StatusRequest& request) override {
    absl::StatusOr<v1::StatusResponse> response;
    Event([&] { response = core_.Status(request); });
    return response;
  }

  absl::StatusOr<v1::DrainResponse> Drain(
      const v1::DrainRequest& request) override {
    absl::StatusOr<v1::DrainResponse> response;
    Event([&] { response = core_.Drain(request); });
    return response;
  }

 private:
  // One link's outstanding operations. Guarded by the shell's mutex.
  class Peer final : public transport::LinkHandler {
   public:
    Peer(Shell& shell, transport::Link* link) : shell_(shell), link_(link) {
      shell_.Event([this] {
        id_ = shell_.core_.Open();
        shell_.peers_[id_] = this;
        if (shell_.stopping_) link_->Close();
      });
    }

    void OnWritable() override {
      const std::scoped_lock lock(shell_.mutex_);
      writing_ = false;
      Serve();
    }
    void OnFrame(absl::Cord frame) override {
      shell_.Event([&] {
        awaiting_input_ = false;
        // A stopping core must not act on what it can no longer answer.
        if (!shell_.stopping_) shell_.core_.Receive(id_, frame);
      });
    }
    void OnTurn() override {
      shell_.Event([this] {
        awaiting_input_ = false;
        shell_.core_.Work(id_);
      });
    }
    void OnClosed(const absl::Status&) override {
      shell_.Event([this] {
        shell_.peers_.erase(id_);
        shell_.close_by_.erase(id_);
        shell_.core_.Close(id_);
        if (shell_.stopping_) shell_.changed_.NotifyAll();
      });
    }

    // Starts whatever the core wants of the link and the link can take.
    void Serve() {
      if (!writing_) {
        absl::Cord frame = shell_.core_.TakeFrame(id_);
        writing_ = !frame.empty();
        if (writing_) link_->Write(std::move(frame));
      }
      const Input input = shell_.core_.InputOf(id_);
      if (input == Input::kClose) {
        if (!writing_) link_->Close();
        shell_.close_by_.emplace(id_, MonotonicNow() + kLastWords);
      } else if (input != Input::kPaused &&
                 !std::exchange(awaiting_input_, true)) {
        input == Input::kRead ? link_->Read() : link_->Yield();
      }
    }

    void Close() { link_->Close(); }

   private:
    Shell& shell_;
    transport::Link* link_;
    LinkId id_ = 0;
    bool writing_ = true;  // Until the link has opened.
    bool awaiting_input_ = false;
  };

  void Event(const auto& happen) {
    const std::scoped_lock lock(mutex_);
    core_.Advance(MonotonicNow());
    happen();
    Publish();
  }

  // Commits, and only then tells.
  void Publish() {
    if (options_.journal != nullptr) options_.journal->Commit(core_);
    for (const LinkId id : core_.TakeChangedLinks()) peers_.at(id)->Serve();
    for (const std::string& line : core_.TakeLog()) {
      if (options_.log) options_.log(line);
    }
  }

  void RunClock() {
    std::unique_lock lock(mutex_);
    while (!stopping_) {
      const Instant now = MonotonicNow();
      core_.Advance(now);
      Publish();
      for (const auto& [id, deadline] : close_by_) {
        if (deadline < now) peers_.at(id)->Close();
      }
      changed_.WaitUntil(lock, core_.NextAdvance());
    }
  }

  const ServerOptions options_;
  std::mutex mutex_;
  Condition changed_;
  Coordinator core_;
  absl::flat_hash_map<LinkId, Peer*> peers_;
  absl::flat_hash_map<LinkId, Instant> close_by_;
  bool stopping_ = false;
  std::unique_ptr<transport::Listener> listener_;
  std::thread clock_{[this] { RunClock(); }};
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(ServerOptions options) {
  auto shell = std::make_unique<Shell>(std::move(options));
  MUSTER_RETURN_IF_ERROR(shell->Listen());
  return shell;
}

}  // namespace muster::server
