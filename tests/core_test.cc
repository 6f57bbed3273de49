// What the scripts cannot show: random input, size, and links' flow control.
#include <algorithm>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "google/protobuf/text_format.h"
#include "server/core/coordinator.h"
#include "server/core/ranks.h"
#include "tests/fuzz/feed.h"
#include "wire/error.h"
#include "wire/frames.h"
#include "wire/limits.h"

namespace muster::core {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Input = Coordinator::Input;

class Core : public ::testing::Test {
 protected:
  static v1::Request Parse(const std::string& text) {
    v1::Request request;
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &request));
    return request;
  }

  static void Add(v1::ClientFrame& frame, uint64_t member, uint64_t number,
                  const v1::Request& request) {
    v1::Batch& batch = *frame.add_batches();
    batch.set_member(member);
    *batch.add_requests() = request;
    batch.mutable_requests(0)->set_number(number);
    batch.mutable_requests(0)->set_generation(1);
  }

  void Send(Coordinator::LinkId link, const v1::ClientFrame& frame) {
    core_.Receive(link, frame.SerializeAsCord());
    while (core_.InputOf(link) == Input::kWork) core_.Work(link);
  }

  v1::ServerFrame Take(Coordinator::LinkId link) {
    v1::ServerFrame all;
    wire::Inbox inbox;
    for (absl::Cord frame; !(frame = core_.TakeFrame(link)).empty();) {
      EXPECT_LE(frame.size(), wire::kNetworkFrame);
      v1::ServerFrame decoded;
      EXPECT_EQ(inbox.Decode(frame, decoded), absl::OkStatus());
      all.MergeFrom(decoded);
    }
    return all;
  }

  // Joins a whole job on one link, as members 1 to `size`.
  Coordinator::LinkId JoinAll(int size) {
    const Coordinator::LinkId link = core_.Open();
    v1::ClientFrame frame;
    frame.mutable_hello()->set_version(wire::kProtocolVersion);
    for (int i = 1; i <= size; ++i) {
      Add(frame, i, 1,
          Parse(absl::StrCat("join { job: 'j' config { max_size: ", size,
                             "} host: 'h", i, "' }")));
    }
    Send(link, frame);
    return link;
  }

  void Restart(const Options& options) {
    std::destroy_at(&core_);
    std::construct_at(&core_, options);
  }

  Coordinator core_{{}};
};

TEST(Fuzz, RandomInputBreaksNothing) {
  std::mt19937 random(1);
  int generations = 0;
  for (int run = 0; run < 2000; ++run) {
    std::string input(1000, '\0');
    for (char& byte : input) byte = static_cast<char>(random());
    generations += fuzz::Feed(input);
  }
  EXPECT_GT(generations, 1000);
}

TEST_F(Core, TrafficGrowsLinearlyAndASharedReplyIsSentOnce) {
  constexpr int kSize = 4096;
  const Coordinator::LinkId link = JoinAll(kSize);
  const v1::ServerFrame welcomes = Take(link);
  ASSERT_EQ(welcomes.replies_size(), kSize);
  for (const v1::Reply& reply : welcomes.replies()) {
    ASSERT_LT(reply.ByteSizeLong(), 80);
  }

  v1::ClientFrame frame;
  const v1::Request arrive =
      Parse("arrive { group: 1 kind: KIND_ALL_GATHER values: 'x' }");
  for (int i = 1; i <= kSize; ++i) Add(frame, i, 2, arrive);
  Send(link, frame);
  const v1::ServerFrame verdict = Take(link);
  ASSERT_EQ(verdict.replies_size(), 1);
  EXPECT_EQ(verdict.replies(0).members_size(), kSize);
  EXPECT_EQ(verdict.replies(0).result().values_size(), kSize);
}

TEST_F(Core, ThousandsOfMissingRanksGiveAShortMessageAndAFullList) {
  const Coordinator::LinkId link = JoinAll(8000);
  Take(link);
  v1::ClientFrame frame;
  for (int i = 1; i <= 8000; i += 2) {
    Add(frame, i, 2, Parse("arrive { group: 1 kind: KIND_BARRIER }"));
  }
  Add(frame, 1, 2, Parse("give_up { timed_out: true }"));
  Send(link, frame);
  const absl::Status error =
      wire::FromProto(Take(link).replies(0).result().error());
  EXPECT_THAT(error.message(), HasSubstr("missing: ranks 1, 3, 5"));
  EXPECT_LT(error.message().size(), 300);
  EXPECT_EQ(wire::MissingFrom(error).size(), 4000);
}

TEST_F(Core, ALinkThatIsNotReadIsPausedAndThenServedInFull) {
  const Coordinator::LinkId link = JoinAll(1);
  v1::Request set = Parse("store { kind: KIND_SET keys: 'k' }");
  set.mutable_store()->add_values(std::string(500'000, 'x'));
  v1::ClientFrame frame;
  Add(frame, 1, 2, set);
  for (int i = 0; i < 200; ++i) {
    Add(frame, 1, 3 + i, Parse("store { kind: KIND_GET keys: 'k' }"));
  }
  Send(link, frame);
  EXPECT_EQ(core_.InputOf(link), Input::kPaused);
  int replies = Take(link).replies_size();
  EXPECT_LT(replies, 20);
  while (core_.InputOf(link) == Input::kWork) {
    core_.Work(link);
    replies += Take(link).replies_size();
  }
  EXPECT_EQ(replies, 202);
}

TEST_F(Core, AReadIsJournaledOnlyIfAWriteFollowsBeforeItsAcknowledgement) {
  Restart({.journaled = true});
  const Coordinator::LinkId link = JoinAll(1);
  const v1::Request get = Parse("store { kind: KIND_TRY_GET keys: 'k' }");
  const v1::Request add = Parse("store { kind: KIND_ADD keys: 'k' amount: 1 }");
  const auto kept = [&](const v1::Request& request, uint64_t number, bool ack) {
    core_.TakeRecords();
    v1::ClientFrame frame;
    Add(frame, 1, number, request);
    if (ack) frame.mutable_batches(0)->add_acks(number - 1);
    Send(link, frame);
    return std::ranges::count_if(core_.TakeRecords(),
                                 &journal::v1::Record::has_result);
  };
  EXPECT_EQ(kept(get, 2, false), 0);
  EXPECT_EQ(kept(add, 3, true), 1);
  EXPECT_EQ(kept(get, 4, true), 0);
  EXPECT_EQ(kept(add, 5, false), 2);
  EXPECT_EQ(kept(add, 6, false), 1);
}

TEST_F(Core, ReadsBetweenWritesDoNotPileUpAgainstAMember) {
  Restart({.max_member_bytes = 32 * wire::kMiB});
  const Coordinator::LinkId link = JoinAll(1);
  v1::Request set = Parse("store { kind: KIND_SET keys: 'k' }");
  set.mutable_store()->add_values(std::string(500'000, 'x'));
  v1::ClientFrame frame;
  Add(frame, 1, 2, set);
  for (int i = 3; i < 403; i += 2) {
    Add(frame, 1, i, Parse("store { kind: KIND_GET keys: 'k' }"));
    Add(frame, 1, i + 1, Parse("store { kind: KIND_ADD keys: 'n' amount: 1 }"));
  }
  Send(link, frame);
  v1::ServerFrame last = Take(link);
  while (core_.InputOf(link) == Input::kWork) {
    core_.Work(link);
    last = Take(link);
  }
  EXPECT_EQ(last.replies().rbegin()->result().number(), 200);
}

TEST(Frames, OnlyAMessageOverTheLimitIsOvertaken) {
  std::mt19937 random(1);
  wire::Outbox outbox;
  wire::Inbox inbox;
  std::vector<uint64_t> ordered;
  std::vector<uint64_t> bulk;
  std::vector<bool> is_bulk;
  const auto take = [&] {
    const absl::Cord bytes = outbox.TakeFrame();
    EXPECT_LE(bytes.size(), wire::kNetworkFrame);
    v1::ServerFrame frame;
    EXPECT_EQ(inbox.Decode(bytes, frame), absl::OkStatus());
    for (const v1::Reply& reply : frame.replies()) {
      const uint64_t number = reply.numbers(0);
      for (uint64_t before = 0; before < number; ++before) {
        if (is_bulk[before]) continue;
        ASSERT_TRUE(std::ranges::binary_search(ordered, before));
      }
      (is_bulk[number] ? bulk : ordered).push_back(number);
    }
  };
  for (uint64_t number = 0; number < 300; ++number) {
    const size_t sizes[] = {10, 60'000, wire::kNetworkFrame - random() % 128,
                            500'000, wire::kMaxFrame};
    const size_t size = sizes[random() % std::size(sizes)];
    is_bulk.push_back(size == wire::kMaxFrame);
    v1::Result result;
    result.mutable_error()->set_message(std::string(size, 'x'));
    outbox.Push(wire::EncodeReply({{1, number}}, result.SerializeAsCord()));
    for (auto turns = random() % 8; turns > 0; --turns) take();
  }
  while (!outbox.empty()) take();
  EXPECT_EQ(outbox.bytes(), 0);
  EXPECT_EQ(ordered.size() + bulk.size(), is_bulk.size());
  EXPECT_TRUE(std::ranges::is_sorted(bulk));
}

TEST_F(Core, AFloodIsServedInTurnsAndEvictedIfItNeverAcknowledges) {
  const Coordinator::LinkId link = JoinAll(1);
  const v1::Request add = Parse("store { kind: KIND_ADD keys: 'k' amount: 1 }");
  uint64_t number = 1;
  std::string cause;
  while (cause.empty() && number < 2 * wire::kMaxOpenRequests) {
    v1::ClientFrame frame;
    for (int i = 0; i < 10'000; ++i) Add(frame, 1, ++number, add);
    core_.Receive(link, frame.SerializeAsCord());
    ASSERT_EQ(core_.InputOf(link), Input::kWork);
    while (core_.InputOf(link) == Input::kWork) core_.Work(link);
    const v1::ServerFrame replies = Take(link);
    cause = replies.replies().rbegin()->result().notice().out().message();
  }
  EXPECT_THAT(cause, HasSubstr("more than 65536 requests unacknowledged"));
}

TEST_F(Core, ABrokenFrameEndsOnlyItsLink) {
  const Coordinator::LinkId good = JoinAll(1);
  const std::pair<std::string, std::string> cases[] = {
      {"\xff\xff\xff", "not a valid muster.v1.ClientFrame"},
      {"\x20\x01", "no hello"},
      {"\x0a\x02\x08\x07", "speaks version 7"},
      {std::string("\x0a\x02\x08\x01\x12\x00", 6), "names no member"},
      {"\x1a\x04\x08\x09\x10\x05", "at offset 5"},
      {std::string(wire::kMaxFrame + 1, 'x'), "the limit is 1 MiB"}};
  for (const auto& [bytes, cause] : cases) {
    const Coordinator::LinkId bad = core_.Open();
    core_.Receive(bad, absl::Cord(bytes));
    EXPECT_THAT(Take(bad).goodbye().message(), HasSubstr(cause));
    EXPECT_EQ(core_.InputOf(bad), Input::kClose);
  }
  EXPECT_EQ(core_.InputOf(good), Input::kRead);
}

TEST(Ranks, ReplacementsTakeTheRanksThatTheirHostsHad) {
  EXPECT_THAT(
      AssignRanks(
          {{.host = "a"}, {.host = "z"}, {.host = "m", .former_rank = 1}}, 3,
          {"z", "m", "a"}),
      ElementsAre(1, 2, 0));
}

TEST(Ranks, AMultipleDropsTheSurvivorsOfABrokenHost) {
  EXPECT_THAT(AssignRanks({{.host = "a", .former_rank = 0},
                           {.host = "b", .former_rank = 2},
                           {.host = "b", .former_rank = 3}},
                          2, {"a", "a", "b", "b"}),
              ElementsAre(1, 2));
}

}  // namespace
}  // namespace muster::core
