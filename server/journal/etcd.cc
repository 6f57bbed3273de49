#include "server/journal/etcd.h"

#include <algorithm>
#include <mutex>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "muster/etcd/v3/etcd.pb.h"
#include "wire/condition.h"
#include "wire/error.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::server {
namespace {

namespace pb = etcd::v3;
using absl::StrCat;

constexpr int kLeaseSeconds = 3;
constexpr absl::Duration kRenewal = absl::Milliseconds(400);
// Short enough to try another member within the lease.
constexpr absl::Duration kFirstTry = absl::Milliseconds(800);
constexpr absl::Duration kBetweenTries = absl::Milliseconds(20);

constexpr char kRange[] = "/etcdserverpb.KV/Range";
constexpr char kTransaction[] = "/etcdserverpb.KV/Txn";

std::string LeaseMethod(std::string_view name) {
  return StrCat("/etcdserverpb.Lease/Lease", name);
}

pb::LeaseId IdOf(int64_t lease) {
  pb::LeaseId id;
  id.set_id(lease);
  return id;
}

// Renews a lease on a thread and a connection of its own, so that no large
// write holds it up. Safety never rests on it: each transaction checks.
class Lease {
 public:
  Lease(EtcdClient client, int64_t id) : client_(std::move(client)), id_(id) {}
  ~Lease() {
    {
      const std::scoped_lock lock(mutex_);
      stopping_ = true;
    }
    stop_.NotifyAll();
    thread_.join();
  }

  bool Lapsed() {
    const std::scoped_lock lock(mutex_);
    return MonotonicNow() > renewed_ + absl::Seconds(kLeaseSeconds);
  }

 private:
  void Renew() {
    std::unique_lock lock(mutex_);
    for (absl::Duration pause = kRenewal; !stop_.WaitUntil(
             lock, MonotonicNow() + pause, [this] { return stopping_; });) {
      lock.unlock();
      pb::Lease lease;
      const bool renewed =
          client_.Call(LeaseMethod("KeepAlive"), IdOf(id_), lease, kFirstTry)
              .ok() &&
          lease.seconds() > 0;
      lock.lock();
      if (renewed) renewed_ = MonotonicNow();
      pause = renewed ? kRenewal : kBetweenTries;
    }
  }

  EtcdClient client_;
  const int64_t id_;
  std::mutex mutex_;
  Condition stop_;
  bool stopping_ = false;
  Instant renewed_ = MonotonicNow();
  std::thread thread_{[this] { Renew(); }};
};

class Etcd final : public Storage {
 public:
  Etcd(const EtcdClient& client, std::string prefix, std::string address,
       VetLeader vet)
      : unconnected_(client),
        client_(client),
        prefix_(std::move(prefix)),
        leader_key_(prefix_ + "/leader"),
        journal_(prefix_ + "/journal/"),
        address_(std::move(address)),
        vet_(std::move(vet)) {}

  std::string name() const override {
    return StrCat("the state under ", wire::Quote(prefix_), " in etcd");
  }
  bool contested() const override { return true; }
  size_t capacity() const override { return wire::kMiB; }

  absl::StatusOr<Standing> Campaign() override {
    pb::Range range;
    range.set_key(leader_key_);
    pb::Found found;
    MUSTER_RETURN_IF_ERROR(client_.Call(kRange, range, found, 2 * kFirstTry));
    if (found.entries().empty()) return Claim();
    const pb::Entry& leader = found.entries(0);
    // A claim whose answer was lost, or a term that was given up.
    if (leader.lease() == last_lease_) Resign();
    pb::Lease lease;
    MUSTER_RETURN_IF_ERROR(client_.Call(
        LeaseMethod("TimeToLive"), IdOf(leader.lease()), lease, kFirstTry));
    const bool renews = lease.seconds() >= kLeaseSeconds - 1;
    // One at this daemon's address is its own past life.
    if (renews && vet_ && leader.value() != address_) {
      MUSTER_RETURN_IF_ERROR(std::exchange(vet_, nullptr)(leader.value()));
    }
    return Standing{renews ? Standing::Kind::kFollower : Standing::Kind::kHeir,
                    wire::Printable(leader.value(), wire::kMaxName)};
  }

  void Resign() override {
    lease_.reset();
    if (last_lease_ == 0) return;
    // Failing that, the lease runs out.
    pb::Lease ignored;
    client_.Call(LeaseMethod("Revoke"), IdOf(last_lease_), ignored, kFirstTry)
        .IgnoreError();
  }

  // Only the writer changes the journal, and its next commit proves that it was
  // the writer throughout, so the pages need not be of one revision.
  absl::StatusOr<Entries> Load() override {
    constexpr int64_t kFewest = 64;
    constexpr int64_t kMost = 16384;
    Entries entries;
    pb::Range range;
    range.set_key(journal_);
    range.set_end(prefix_ + "/journal0");
    range.set_limit(kFewest);
    for (bool more = true; more;) {
      pb::Found found;
      MUSTER_RETURN_IF_ERROR(Insist(kRange, range, found, 4 * kFirstTry));
      // etcd counts all later keys for each page, so small pieces need long
      // pages.
      const bool small = found.ByteSizeLong() < 8 * wire::kMiB;
      range.set_limit(small ? std::min(4 * range.limit(), kMost) : kFewest);
      for (pb::Entry& entry : *found.mutable_entries()) {
        range.set_key(entry.key() + '\0');
        entries.emplace(entry.key().substr(journal_.size()),
                        std::move(*entry.mutable_value()));
      }
      more = found.more();
    }
    MUSTER_RETURN_IF_ERROR(Commit({}));
    return entries;
  }

  // Each write also counts up the version of the leader's key. So a retry can
  // tell that an earlier try succeeded, and a try that arrives late is refused.
  absl::Status Commit(const Change& change) override {
    pb::Transaction transaction = IfCreated(term_);
    if (!change.empty()) {
      pb::Condition& unchanged = *transaction.add_conditions();
      unchanged.set_key(leader_key_);
      unchanged.set_version(version_);
      PutLeader(transaction);
    }
    for (const auto& [begin, end] : change.erasures) {
      pb::Range& range = *transaction.add_then()->mutable_erase();
      range.set_key(journal_ + begin);
      range.set_end(journal_ + end);
    }
    for (const auto& [key, value] : change.puts) {
      pb::Put& put = *transaction.add_then()->mutable_put();
      put.set_key(journal_ + key);
      put.set_value(value);
    }
    pb::Outcome outcome;
    MUSTER_RETURN_IF_ERROR(
        Insist(kTransaction, transaction, outcome, kFirstTry));
    revision_ = outcome.header().revision();
    if (!outcome.held() && !ShowsOwnWrite(outcome)) {
      return absl::AbortedError("its lease in etcd has ended");
    }
    version_ += change.empty() ? 0 : 1;
    return absl::OkStatus();
  }

  void Reclaim() override {
    pb::Compaction compaction;
    compaction.set_revision(revision_);
    // Another may have compacted further, and the next snapshot tries again.
    pb::Found ignored;
    client_.Call("/etcdserverpb.KV/Compact", compaction, ignored, kFirstTry)
        .IgnoreError();
  }

 private:
  pb::Transaction IfCreated(int64_t revision) const {
    pb::Transaction transaction;
    pb::Condition& condition = *transaction.add_conditions();
    condition.set_target(1);
    condition.set_key(leader_key_);
    condition.set_created(revision);
    transaction.add_otherwise()->mutable_range()->set_key(leader_key_);
    return transaction;
  }

  void PutLeader(pb::Transaction& transaction) const {
    pb::Put& put = *transaction.add_then()->mutable_put();
    put.set_key(leader_key_);
    put.set_value(address_);
    put.set_lease(last_lease_);
  }

  bool ShowsOwnWrite(const pb::Outcome& outcome) const {
    if (outcome.answers().empty() ||
        outcome.answers(0).found().entries().empty()) {
      return false;
    }
    const pb::Entry& leader = outcome.answers(0).found().entries(0);
    return leader.created() == term_ && leader.version() == version_ + 1;
  }

  absl::StatusOr<Standing> Claim() {
    pb::Grant grant;
    grant.set_seconds(kLeaseSeconds);
    pb::Lease lease;
    MUSTER_RETURN_IF_ERROR(
        client_.Call(LeaseMethod("Grant"), grant, lease, 2 * kFirstTry));
    last_lease_ = lease.id();
    pb::Transaction transaction = IfCreated(0);
    PutLeader(transaction);
    pb::Outcome outcome;
    const absl::Status error =
        client_.Call(kTransaction, transaction, outcome, 2 * kFirstTry);
    // The lease ran out if this process was paused.
    if (!absl::IsNotFound(error)) MUSTER_RETURN_IF_ERROR(error);
    if (!outcome.held()) return Standing{Standing::Kind::kHeir};
    term_ = outcome.header().revision();
    version_ = 1;
    lease_ = std::make_unique<Lease>(unconnected_, last_lease_);
    return Standing();
  }

  // Tries the members in turn, for as long as the lease is being renewed.
  absl::Status Insist(const char* method,
                      const google::protobuf::MessageLite& request,
                      google::protobuf::MessageLite& response,
                      absl::Duration timeout) {
    constexpr absl::Duration kLongestTry = absl::Seconds(30);
    while (true) {
      const Instant deadline = MonotonicNow() + timeout;
      absl::Status status = client_.Call(method, request, response, timeout);
      if (absl::IsNotFound(status) ||
          (absl::IsUnavailable(status) && lease_->Lapsed())) {
        return absl::AbortedError(
            StrCat("it could not keep its lease: ", status.message()));
      }
      if (!absl::IsUnavailable(status)) {
        return status;
      }
      if (MonotonicNow() >= deadline) {
        timeout = std::min(2 * timeout, kLongestTry);
      }
      absl::SleepFor(kBetweenTries);
    }
  }

  const EtcdClient unconnected_;
  EtcdClient client_;
  const std::string prefix_;
  const std::string leader_key_;
  const std::string journal_;
  const std::string address_;
  VetLeader vet_;
  std::unique_ptr<Lease> lease_;  // While this is the writer.
  int64_t last_lease_ = 0;
  int64_t term_ = 0;  // The revision that created the leader's key.
  int64_t version_ = 0;
  int64_t revision_ = 0;
};

}  // namespace

std::unique_ptr<Storage> OpenEtcd(const EtcdClient& client, std::string prefix,
                                  std::string address, VetLeader vet) {
  return std::make_unique<Etcd>(client, std::move(prefix), std::move(address),
                                std::move(vet));
}

}  // namespace muster::server
