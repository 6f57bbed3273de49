// What the handles of one group share, and what communicators build on.
#ifndef MUSTER_CLIENT_GROUP_STATE_H_
#define MUSTER_CLIENT_GROUP_STATE_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "client/call.h"
#include "client/member.h"
#include "wire/limits.h"

namespace muster::internal {

// A communicator, as its group sees it. Called on the connection's threads, so
// none of these may block.
class Observer {
 public:
  virtual ~Observer() = default;
  // The group has failed or ended. Called once.
  virtual void OnEnd(const absl::Status& cause) = 0;
  // Probes and challenges.
  virtual void OnNotice(const v1::Notice& notice) = 0;
  virtual v1::Mark Mark() = 0;
};

// Thread-safe; nothing blocks. The destructor releases the group.
class GroupState : public std::enable_shared_from_this<GroupState> {
 public:
  GroupState(std::shared_ptr<Member> member, uint64_t generation,
             v1::NewGroup group)
      : member_(std::move(member)),
        generation_(generation),
        group_(std::move(group)) {}
  ~GroupState();

  const std::shared_ptr<Member>& member() const { return member_; }
  uint64_t generation() const { return generation_; }
  uint64_t id() const { return group_.id(); }
  int rank() const { return static_cast<int>(group_.rank()); }
  int size() const { return static_cast<int>(group_.size()); }

  // Why the group can no longer be used, if it cannot.
  absl::Status status();

  // Sends a request of this generation, and keeps the group until it has ended.
  template <typename R, typename Decode>
  Future<R> Send(v1::Request request, Timeout timeout, absl::Status refusal,
                 Decode decode) {
    request.set_generation(generation_);
    if (refusal.ok()) refusal = status();
    return StartCall<R>(member_, std::move(request), timeout,
                        std::move(refusal),
                        [self = shared_from_this(), decode = std::move(decode)](
                            v1::Result& result) { return decode(result); });
  }

  // Enters the group's next round.
  template <typename R, typename Decode>
  Future<R> Arrive(v1::Arrive arrive, Timeout timeout, Decode decode) {
    return Send<R>(Number(std::move(arrive)), timeout, absl::OkStatus(),
                   std::move(decode));
  }

  // Asks the coordinator to fail the group. The result is the first cause.
  Future<absl::Status> Fail(const absl::Status& error, Timeout timeout);

  void Observe(const std::shared_ptr<Observer>& observer);
  // Keeps only the observer's last mark. With the last observer gone, the group
  // is released, whatever handles are left.
  void Retire(Observer* observer);
  void OnFailure(std::function<void(const absl::Status&)> callback);

  // For Member.
  void End(const absl::Status& cause, bool is_failure);
  void OnNotice(const v1::Notice& notice);
  void AddMarks(google::protobuf::RepeatedPtrField<v1::Mark>& marks);

 private:
  void Release();
  v1::Request Number(v1::Arrive arrive);
  std::vector<std::shared_ptr<Observer>> LiveObservers();

  const std::shared_ptr<Member> member_;
  const uint64_t generation_;
  const v1::NewGroup group_;

  std::mutex mutex_;
  absl::Status ended_;
  bool failed_ = false;
  std::once_flag released_;
  // How many rounds this member has entered, by their participants; none for
  // those of the whole group.
  std::map<std::vector<uint32_t>, uint64_t> rounds_;
  std::vector<std::weak_ptr<Observer>> observers_;
  std::vector<v1::Mark> retired_;
  std::vector<std::function<void(const absl::Status&)>> callbacks_;
};

}  // namespace muster::internal

#endif  // MUSTER_CLIENT_GROUP_STATE_H_
