#include "server/shell.h"

#include "absl/random/random.h"
#include "muster/v1/link.pb.h"
#include "wire/error.h"

namespace muster::server {
namespace {

using Input = core::Coordinator::Input;

// How long a link that is closing may take over its last frames.
constexpr absl::Duration kLastWords = absl::Milliseconds(500);
constexpr absl::Duration kLongestLinger = absl::Milliseconds(5);
// For each link, so that a large value does not need a commit for each frame.
constexpr size_t kFramesInCommit = 16;

}  // namespace

void Shell::Event(const auto& happen) {
  core_->Advance(MonotonicNow());
  happen(*core_);
  Publish();
}

// One link. It is held, then in the core, then dismissed, and may skip either
// of the last two. Guarded by the shell's mutex.
class Shell::Peer final : public transport::LinkHandler {
 public:
  Peer(Shell& shell, transport::Link* link, core::Caller caller)
      : shell_(shell), link_(link), caller_(std::move(caller)) {}

  void OnWritable() override {
    const std::scoped_lock lock(shell_.mutex_);
    open_ = true;
    writing_ = false;
    Serve();
  }
  void OnFrame(absl::Cord frame) override {
    OnInput([&](core::Coordinator& core) {
      ++shell_.vitals_.frames;
      core.Receive(id_, frame);
    });
  }
  void OnTurn() override {
    OnInput([&](core::Coordinator& core) { core.Work(id_); });
  }
  void OnClosed(const absl::Status&) override {
    const std::scoped_lock lock(shell_.mutex_);
    shell_.peers_.erase(this);
    shell_.close_by_.erase(this);
    if (shell_.stopping_) shell_.changed_.NotifyAll();
    if (id_ == 0) return;
    shell_.Event([this](core::Coordinator& core) {
      shell_.in_core_.erase(id_);
      core.Close(id_);
    });
  }

  // Enters the core, or is turned away, unless the shell keeps clients waiting.
  void Place() {
    if (dismissed_ || id_ != 0) return;
    if (shell_.core_ && !shell_.stopping_) {
      shell_.core_->Advance(MonotonicNow());
      id_ = shell_.core_->Open(caller_);
      shell_.in_core_[id_] = this;
      Serve();
    } else if (!shell_.away_.empty()) {
      v1::ServerFrame frame;
      frame.set_away(shell_.away_);
      Dismiss(frame);
    }
  }

  void LeaveCore() {
    id_ = 0;
    // Frames that waited for a commit are dropped.
    cleared_.clear();
    if (std::exchange(gated_, false)) writing_ = false;
  }

  void Dismiss(const v1::ServerFrame& last_words) {
    dismissed_ = true;
    last_words_ = last_words.SerializeAsCord();
    Serve();
  }

  // Starts whatever is wanted of the link and the link can take.
  void Serve() {
    if (dismissed_) {
      if (!writing_ && !last_words_.empty()) {
        Write(std::exchange(last_words_, {}));
      }
      CloseWhenWritten();
    }
    if (id_ == 0 || !open_) return;
    core::Coordinator& core = *shell_.core_;
    while (!writing_ && (!cleared_.empty() || core.HasFrame(id_))) {
      if (!cleared_.empty()) {
        Write(std::move(cleared_.front()));
        cleared_.pop_front();
      } else if (shell_.MayTell()) {
        Write(core.TakeFrame(id_));
      } else {
        writing_ = gated_ = true;
        shell_.queued_.push_back(id_);
        shell_.WakeKeeper();
      }
    }
    const Input input = core.InputOf(id_);
    if (input == Input::kClose) {
      CloseWhenWritten();
    } else if (input != Input::kPaused &&
               !std::exchange(awaiting_input_, true)) {
      input == Input::kRead ? link_->Read() : link_->Yield();
    }
  }

  // Writes frames whose commit has been made.
  void Clear(std::list<absl::Cord> frames) {
    cleared_ = std::move(frames);
    writing_ = gated_ = false;
    Serve();
  }

  void Close() { link_->Close(); }

 private:
  void Write(absl::Cord frame) { writing_ = !link_->Write(std::move(frame)); }

  void OnInput(const auto& happen) {
    const std::scoped_lock lock(shell_.mutex_);
    awaiting_input_ = false;
    // A stopping core must not act on what it can no longer answer.
    if (id_ != 0 && !shell_.stopping_) shell_.Event(happen);
  }

  void CloseWhenWritten() {
    if (!writing_) link_->Close();
    if (!gated_) shell_.close_by_.emplace(this, MonotonicNow() + kLastWords);
  }

  Shell& shell_;
  transport::Link* link_;
  const core::Caller caller_;
  LinkId id_ = 0;
  absl::Cord last_words_;
  std::list<absl::Cord> cleared_;
  bool open_ = false;
  bool dismissed_ = false;
  bool writing_ = true;  // Until the link has opened, and while `gated_`.
  bool gated_ = false;
  bool awaiting_input_ = false;
};

Shell::Shell(const ServerOptions& options)
    : options_(options), clock_([this] { RunClock(); }) {}

Shell::~Shell() { clock_.join(); }

void Shell::Contest() {
  const std::scoped_lock lock(mutex_);
  contested_ = true;
}

void Shell::AwaitStanding() {
  std::unique_lock lock(mutex_);
  changed_.WaitUntil(lock, kNever, [this] { return has_standing_; });
}

void Shell::Stop() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  away_ = "it is stopping";
  if (core_ && !options_.storage) {
    core_->Stop(absl::UnavailableError(
        options_.core.embedded
            ? "the coordinator inside `muster run` has stopped"
            : "the coordinator was stopped, and keeps no state"));
    Publish();
  }
  for (Peer* peer : peers_) peer->Place();
  wake_keeper_.NotifyAll();
  changed_.NotifyAll();
  changed_.WaitUntil(lock, MonotonicNow() + kLastWords,
                     [this] { return peers_.empty(); });
}

std::unique_ptr<transport::LinkHandler> Shell::Accept(
    transport::Link* link, const absl::StatusOr<core::Caller>& caller) {
  auto peer =
      std::make_unique<Peer>(*this, link, caller.value_or(core::Caller()));
  const std::scoped_lock lock(mutex_);
  peers_.insert(peer.get());
  if (caller.ok()) {
    peer->Place();
  } else {
    v1::ServerFrame frame;
    *frame.mutable_goodbye() = wire::ToProto(caller.status());
    peer->Dismiss(frame);
  }
  return peer;
}

absl::StatusOr<v1::OperatorResponse> Shell::Operate(
    const core::Caller& caller, const v1::OperatorRequest& request) {
  if (request.has_events() && !caller.is_operator &&
      !core::Owns(caller, core::FullName(caller, request.events().job()))) {
    return core::Forbidden(caller, request.events().job(), "see the events of");
  }
  std::unique_lock lock(mutex_);
  if (!core_ || stopping_) {
    return absl::UnavailableError(away_.empty() ? "it is about to take the lead"
                                                : away_);
  }
  absl::StatusOr<v1::OperatorResponse> response = v1::OperatorResponse();
  Event([&](core::Coordinator& core) {
    if (request.has_events()) {
      *response->mutable_events() = events_.List(caller, request.events());
    } else {
      response = core.Operate(request, caller);
    }
  });
  if (MayTell()) return response;
  const uint64_t term = term_;
  const uint64_t batch = batches_sealed_ + 1;
  operator_waits_ = true;
  wake_keeper_.NotifyAll();
  committed_.WaitUntil(lock, kNever, [&] {
    return term_ != term || batches_committed_ >= batch;
  });
  if (term_ == term) return response;
  return absl::UnavailableError(
      "it lost the lead, so the call may or may not have had effect");
}

bool Shell::HasRanks() {
  const std::scoped_lock lock(mutex_);
  return core_ && core_->HasRanks();
}

Vitals Shell::vitals() {
  const std::scoped_lock lock(mutex_);
  vitals_.leading = core_.has_value();
  vitals_.links = peers_.size();
  return vitals_;
}

void Shell::StandBy(const std::string& why) {
  const std::scoped_lock lock(mutex_);
  if (!stopping_) away_ = why;
  has_standing_ = has_standing_ || !why.empty();
  if (core_) {
    for (const auto& [id, peer] : in_core_) peer->LeaveCore();
    in_core_.clear();
    queued_.clear();
    staged_.clear();
    core_.reset();
    unsaved_ = false;
    sealed_at_ = kNever;
    ++term_;
    committed_.NotifyAll();
  }
  for (Peer* peer : peers_) peer->Place();
  changed_.NotifyAll();
}

void Shell::Lead(Journal::Records records) {
  core::Options options = options_.core;
  options.journaled = options_.storage != nullptr;
  options.seed = absl::Uniform<uint64_t>(absl::BitGen());
  const std::scoped_lock lock(mutex_);
  core_.emplace(options, std::move(records));
  has_standing_ = true;
  for (Peer* peer : peers_) peer->Place();
  Publish();
  changed_.NotifyAll();
}

std::optional<Ward::Batch> Shell::Seal(absl::Duration patience, bool snapshot) {
  std::unique_lock lock(mutex_);
  wake_keeper_.WaitUntil(lock, MonotonicNow() + patience, [this] {
    return stopping_ || operator_waits_ || !queued_.empty() ||
           core_->MustCommit();
  });
  lingering_ = true;
  wake_keeper_.WaitUntil(lock, linger_until_,
                         [this] { return queued_.size() >= crowd_; });
  lingering_ = false;
  if (stopping_) return std::nullopt;
  Batch batch;
  unsaved_ = core_->MustCommit();
  if (unsaved_ || snapshot) batch.records = core_->TakeRecords();
  if (snapshot) batch.snapshot = core_->Snapshot();
  for (const LinkId id : std::exchange(queued_, {})) {
    if (!in_core_.contains(id)) continue;
    auto& frames = staged_.emplace_back(id, std::list<absl::Cord>()).second;
    while (core_->HasFrame(id) && frames.size() < kFramesInCommit) {
      frames.push_back(core_->TakeFrame(id));
    }
  }
  operator_waits_ = false;
  sealed_at_ = MonotonicNow();
  ++batches_sealed_;
  return batch;
}

void Shell::Committed(size_t journal_bytes) {
  const std::scoped_lock lock(mutex_);
  const absl::Duration taken =
      MonotonicNow() - std::exchange(sealed_at_, kNever);
  if (std::exchange(unsaved_, false)) {
    ++vitals_.commits;
    vitals_.committing += taken;
  }
  vitals_.journal_bytes = journal_bytes;
  crowd_ = staged_.size() + queued_.size();
  if (contested_) {
    linger_until_ = MonotonicNow() + std::min(2 * taken, kLongestLinger);
  }
  for (auto& [id, frames] : std::exchange(staged_, {})) {
    const auto it = in_core_.find(id);
    if (it != in_core_.end()) it->second->Clear(std::move(frames));
  }
  batches_committed_ = batches_sealed_;
  committed_.NotifyAll();
}

bool Shell::Pause(absl::Duration duration) {
  std::unique_lock lock(mutex_);
  return !wake_keeper_.WaitUntil(lock, MonotonicNow() + duration,
                                 [this] { return stopping_; });
}

void Shell::Log(const std::string& line) {
  if (options_.log) options_.log(line);
}

bool Shell::MayTell() const {
  return !contested_ && !unsaved_ && !core_->MustCommit();
}

void Shell::Publish() {
  for (const LinkId id : core_->TakeChangedLinks()) in_core_.at(id)->Serve();
  for (v1::Event& event : core_->TakeEvents()) {
    Log(event.text());
    ++vitals_.events.at(event.kind());
    events_.Add(std::move(event));
  }
  if (core_->MustCommit()) WakeKeeper();
}

void Shell::WakeKeeper() {
  if (!lingering_ || queued_.size() >= crowd_) wake_keeper_.NotifyAll();
}

void Shell::RunClock() {
  const absl::Duration heartbeat = options_.core.heartbeat;
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    const Instant now = MonotonicNow();
    // Clients hang up on a coordinator whose journal is stalled.
    if (core_ && now > sealed_at_ + heartbeat) core_->Pardon();
    if (core_) Event([](core::Coordinator&) {});
    for (const auto& [peer, deadline] : close_by_) {
      if (deadline < now) peer->Close();
    }
    changed_.WaitUntil(lock, core_ ? core_->NextAdvance() : now + kLastWords);
  }
}

}  // namespace muster::server
