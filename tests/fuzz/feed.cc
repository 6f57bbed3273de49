#include "tests/fuzz/feed.h"

#include <array>
#include <string>

#include "absl/log/check.h"
#include "server/core/coordinator.h"
#include "wire/frames.h"

namespace muster::fuzz {
namespace {

using core::Coordinator;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

class Feeder {
 public:
  explicit Feeder(std::string_view input) : input_(input) {
    core_.Advance(now_);
  }

  int Run() {
    while (!input_.empty()) {
      Step();
      Collect();
    }
    const auto encoded = [](const Coordinator& core) {
      std::string text;
      // In text, as that orders the entries of maps.
      for (const auto& record : core.Snapshot()) {
        text += record.ShortDebugString();
      }
      return text;
    };
    Coordinator replayed(kOptions, journal_);
    CHECK(!replayed.TakeRecords().empty() ||
          encoded(replayed) == encoded(core_));
    v1::OperatorRequest request;
    request.mutable_status()->set_map(true);
    CHECK(core_.Operate(request).ok());
    return generations_;
  }

 private:
  static constexpr core::Options kOptions{
      .max_store_bytes = 600, .max_member_bytes = 8000, .journaled = true};

  struct Client {
    Coordinator::LinkId link = 0;
    uint64_t member = 0;
    uint64_t numbers = 0;
    uint64_t attempts = 0;
    uint64_t generation = 0;
  };

  uint8_t Next(int bound) {
    if (input_.empty()) return 0;
    const auto byte = static_cast<uint8_t>(input_[0]);
    input_.remove_prefix(1);
    return byte % bound;
  }

  void FillField(Message& message, const FieldDescriptor* field, int depth) {
    const auto* to = message.GetReflection();
    const bool many = field->is_repeated();
    if (field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE) {
      Fill(many ? *to->AddMessage(&message, field)
                : *to->MutableMessage(&message, field),
           depth + 1);
      return;
    }
    const int byte = Next(256);
    const int64_t small = byte < 250 ? byte % 4 : 249 - byte;
    const std::string text(byte % 3, static_cast<char>('a' + byte % 2));
#define MUSTER_CASE(TYPE, Name, value)            \
  case FieldDescriptor::CPPTYPE_##TYPE:           \
    many ? to->Add##Name(&message, field, value)  \
         : to->Set##Name(&message, field, value); \
    break;
    switch (field->cpp_type()) {
      MUSTER_CASE(UINT32, UInt32, small)
      MUSTER_CASE(UINT64, UInt64, small)
      MUSTER_CASE(INT64, Int64, small)
      MUSTER_CASE(BOOL, Bool, byte % 2 == 1)
      MUSTER_CASE(ENUM, EnumValue,
                  byte % (field->enum_type()->value_count() + 1))
      MUSTER_CASE(STRING, String, text)
      default:
        break;
    }
#undef MUSTER_CASE
  }

  void Fill(Message& message, int depth = 0) {
    const auto* type = message.GetDescriptor();
    for (int n = Next(5); n > 0 && depth < 4 && type->field_count() > 0; --n) {
      FillField(message, type->field(Next(type->field_count())), depth);
    }
  }

  // Starts from a request that makes sense, so that most get somewhere.
  void MakeRequest(Client& client, v1::Request& request) {
    request.set_number(++client.numbers);
    request.set_generation(client.generation);
    const int kind = Next(8);
    if (client.numbers == 1) {
      v1::Join& join = *request.mutable_join();
      join.set_job("a");
      join.set_host("a");
      join.mutable_config()->set_max_size(2);
      if (kind < 3) Fill(join);
    } else if (kind < 3) {
      request.mutable_arrive()->set_group(1 + Next(2));
      FillField(*request.mutable_arrive(),
                v1::Arrive::descriptor()->FindFieldByName("kind"), 0);
      Fill(*request.mutable_arrive());
    } else if (kind < 6) {
      v1::StoreOp& op = *request.mutable_store();
      op.set_kind(
          static_cast<v1::StoreOp::Kind>(Next(v1::StoreOp::Kind_ARRAYSIZE)));
      if (op.kind() < v1::StoreOp::KIND_NEXT_CHANGES) op.add_keys("b");
      if (kind == 3) op.add_values("1");
      Fill(op);
    } else {
      Fill(request);
    }
  }

  void Step() {
    Client& client = clients_[Next(clients_.size())];
    const int action = Next(32);
    if (action == 0) {
      for (int i = Next(40); i > 0; --i) {
        core_.Advance(now_ += absl::Milliseconds(500));
      }
    } else if (action == 1) {
      if (client.link != 0) core_.Close(std::exchange(client.link, 0));
    } else if (action == 2) {
      v1::OperatorRequest request;
      Fill(request);
      core_.Operate(request).IgnoreError();
    } else {
      Send(client, action);
    }
  }

  void Send(Client& client, int action) {
    if (action == 3 || client.member == 0) {
      client = {client.link, ++last_member_};
    }
    v1::ClientFrame frame;
    v1::Batch& batch = *frame.add_batches();
    batch.set_member(client.member);
    if (client.link == 0) {
      client.link = core_.Open();
      frame.mutable_hello()->set_version(1);
      batch.mutable_resume()->set_attempt(++client.attempts);
    }
    if (action == 4) Fill(frame);
    if (action == 5 || action == 6) Fill(batch);
    if (action > 6) MakeRequest(client, *batch.add_requests());
    absl::Cord bytes = frame.SerializeAsCord();
    if (action == 7) {
      const std::string_view raw = input_.substr(0, Next(64));
      input_.remove_prefix(std::min(raw.size(), input_.size()));
      bytes.Append(raw);
    }
    core_.Receive(client.link, bytes);
  }

  void Collect() {
    for (auto& record : core_.TakeRecords()) {
      generations_ += record.has_generation() ? 1 : 0;
      journal_.push_back(std::move(record));
    }
    for (Client& client : clients_) {
      if (client.link == 0) continue;
      v1::ServerFrame frame;
      CHECK(frame.ParseFromString(core_.TakeFrame(client.link)));
      if (core_.InputOf(client.link) == Coordinator::Input::kClose) {
        core_.Close(std::exchange(client.link, 0));
      }
      for (const v1::Reply& reply : frame.replies()) {
        const v1::Result& result = reply.result();
        if (result.has_welcome()) {
          client.generation = result.welcome().generation();
        }
        if (result.notice().has_out()) client.member = 0;
      }
    }
    for (auto& record : core_.TakeRecords()) {
      journal_.push_back(std::move(record));
    }
  }

  std::string_view input_;
  Coordinator core_{kOptions};
  Coordinator::Records journal_;
  std::array<Client, 4> clients_;
  uint64_t last_member_ = 0;
  Instant now_;
  int generations_ = 0;
};

}  // namespace

int Feed(std::string_view input) { return Feeder(input).Run(); }

}  // namespace muster::fuzz
