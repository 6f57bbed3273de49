#include "transport/local_operations.h"

#include <unistd.h>

#include <fstream>
#include <mutex>
#include <optional>
#include <set>
#include <utility>

#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "transport/unix_carrier.h"
#include "wire/condition.h"
#include "wire/error.h"

namespace muster::transport {
namespace {

std::string Prefix() {
  return absl::StrCat("@muster-operator-", geteuid(), "-");
}

// Answers each frame with one frame.
class Desk final : public LinkHandler {
 public:
  Desk(Link* link, Operate operate)
      : link_(link), operate_(std::move(operate)) {}

  void OnWritable() override { link_->Read(); }
  void OnFrame(absl::Cord frame) override {
    v1::OperatorRequest request;
    const auto answer = request.ParseFromString(frame)
                            ? operate_(request)
                            : wire::Invalid("the frame is not a request");
    v1::OperatorResponse response = answer.value_or(v1::OperatorResponse());
    if (!answer.ok()) {
      *response.mutable_error() = wire::ToProto(answer.status());
    }
    if (link_->Write(response.SerializeAsCord())) link_->Read();
  }
  void OnClosed(const absl::Status&) override {}

 private:
  Link* link_;
  Operate operate_;
};

struct Visit {
  std::mutex mutex;
  Condition closed;
  Link* link = nullptr;
  absl::Cord request;
  std::optional<absl::Cord> answer;
};

class Visitor final : public LinkHandler {
 public:
  explicit Visitor(Visit& visit) : visit_(visit) {}

  void OnWritable() override {
    const std::scoped_lock lock(visit_.mutex);
    if (visit_.request.empty() ||
        visit_.link->Write(std::exchange(visit_.request, {}))) {
      visit_.link->Read();
    }
  }
  void OnFrame(absl::Cord frame) override {
    visit_.answer = std::move(frame);
    visit_.link->Close();
  }
  void OnClosed(const absl::Status&) override {
    const std::scoped_lock lock(visit_.mutex);
    visit_.link = nullptr;
    visit_.closed.NotifyAll();
  }

 private:
  Visit& visit_;
};

absl::StatusOr<v1::OperatorResponse> Call(const std::string& path,
                                          const v1::OperatorRequest& request) {
  Visit visit{.request = request.SerializeAsCord()};
  {
    const std::unique_ptr<Dialer> dialer = NewUnixDialer();
    std::unique_lock lock(visit.mutex);
    visit.link = dialer->Dial({.path = path}, std::make_unique<Visitor>(visit));
    if (!visit.closed.WaitUntil(lock, MonotonicNow() + absl::Seconds(10),
                                [&] { return visit.link == nullptr; })) {
      visit.link->Close();
    }
  }
  v1::OperatorResponse response;
  if (!visit.answer || !response.ParseFromString(*visit.answer)) {
    return absl::UnavailableError("a launcher on this host does not answer");
  }
  MUSTER_RETURN_IF_ERROR(wire::FromProto(response.error()));
  return response;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> ListenForLocalOperators(
    Operate operate) {
  return ListenUnix(
      {.path = absl::StrCat(
           Prefix(), absl::Hex(absl::Uniform<uint64_t>(absl::BitGen())))},
      [operate = std::move(operate)](Link* link) {
        return std::make_unique<Desk>(link, operate);
      });
}

std::vector<Operate> FindLocalCoordinators() {
  std::set<std::string> paths;
  std::ifstream sockets("/proc/net/unix");
  for (std::string word; sockets >> word;) {
    if (word.starts_with(Prefix())) paths.insert(word);
  }
  std::vector<Operate> found;
  found.reserve(paths.size());
  for (const std::string& path : paths) {
    found.emplace_back(std::bind_front(Call, path));
  }
  return found;
}

}  // namespace muster::transport
