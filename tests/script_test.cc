// Runs tests/scripts/*.txt on the core. A script's indented lines are what the
// coordinator says after the command above them. With REWRITE set to a folder,
// the scripts are written there with what it did say.
//
//   a> REQUEST      member a sends a v1.Request in text form; its number and
//                   generation are filled in unless given
//   a>> BATCH       the same for a whole v1.Batch
//   close a         a's link closes
//   resume a        a dials again, with all its requests open
//   mute a          a sends no more heartbeats
//   wait 3s         time passes
//   stall 30s       time passes while the coordinator is paused
//   restart         a new coordinator replays the journal
//   reset           a new coordinator starts empty
//   status | drain HOST
//
// Member a is incarnation 97, the letter's code, and pid 97 on host "h".
#include <filesystem>
#include <fstream>
#include <map>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "google/protobuf/text_format.h"
#include "gtest/gtest.h"
#include "server/core/coordinator.h"
#include "wire/environment.h"
#include "wire/frames.h"

namespace muster {
namespace {

using core::Coordinator;
using google::protobuf::TextFormat;

std::string Show(const google::protobuf::Message& message) {
  TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  printer.SetUseShortRepeatedPrimitives(true);
  std::string text;
  EXPECT_TRUE(printer.PrintToString(message, &text));
  return text.empty() ? "ok" : std::string(absl::StripAsciiWhitespace(text));
}

class Script {
 public:
  Script() { Start({}); }

  // Returns the indented lines.
  std::string Run(const std::string& line) {
    const std::pair<std::string, std::string> words =
        absl::StrSplit(line, absl::MaxSplits(' ', 1));
    const auto& [verb, rest] = words;
    absl::Duration duration;
    if (verb.ends_with('>')) {
      Send(verb[0],
           verb.ends_with(">>") ? rest : absl::StrCat("requests {", rest, "}"));
    } else if (verb == "close") {
      core_->Close(std::exchange(members_.at(rest[0]).link, 0));
    } else if (verb == "resume") {
      Send(rest[0], "");
    } else if (verb == "mute") {
      members_.at(rest[0]).muted = true;
    } else if (verb == "wait" && absl::ParseDuration(rest, &duration)) {
      Wait(duration);
    } else if (verb == "stall" && absl::ParseDuration(rest, &duration)) {
      core_->Advance(now_ += duration);
    } else if (verb == "restart" || verb == "reset") {
      Start(verb == "restart" ? journal_ : Coordinator::Records());
    } else if (verb == "status") {
      v1::OperatorRequest request;
      request.mutable_status();
      said_ += "    " + Show(core_->Operate(request).value().status()) + "\n";
    } else if (verb == "drain") {
      v1::OperatorRequest request;
      request.mutable_drain()->set_host(rest);
      said_ += "    " + Show(core_->Operate(request).value().drain()) + "\n";
    } else {
      ADD_FAILURE() << "not a command: " << line;
    }
    Collect();
    return std::exchange(said_, "");
  }

 private:
  struct Member {
    Coordinator::LinkId link = 0;
    uint64_t attempts = 0;
    uint64_t numbers = 0;
    uint64_t generation = 0;
    uint64_t instance = 0;
    bool muted = false;
    std::string reminder;
  };

  void Start(const Coordinator::Records& journal) {
    core_ = std::make_unique<Coordinator>(core::Options{.journaled = true},
                                          journal);
    core_->Advance(now_);
    for (auto& [name, member] : members_) member.link = 0;
  }

  void Send(char name, const std::string& text) {
    Member& member = members_[name];
    v1::ClientFrame frame;
    v1::Batch& batch = *frame.add_batches();
    ASSERT_TRUE(TextFormat::ParseFromString(text, &batch)) << text;
    batch.set_member(name);
    batch.set_instance(member.instance);
    if (batch.has_progress()) {
      batch.mutable_progress()->set_generation(member.generation);
    }
    if (member.link == 0) {
      member.link = core_->Open();
      frame.mutable_hello()->set_version(1);
      batch.mutable_resume()->set_attempt(++member.attempts);
    }
    for (v1::Request& request : *batch.mutable_requests()) {
      if (request.number() == 0) request.set_number(++member.numbers);
      if (request.generation() == 0) request.set_generation(member.generation);
      if (!request.has_join()) continue;
      request.mutable_join()->set_pid(name);
      if (request.join().host().empty()) request.mutable_join()->set_host("h");
    }
    core_->Receive(member.link, frame.SerializeAsCord());
  }

  void Wait(absl::Duration duration) {
    for (const Instant end = now_ + duration; now_ < end;) {
      core_->Advance(now_ = std::min(end, now_ + absl::Milliseconds(100)));
      for (const auto& [name, member] : members_) {
        if (member.link != 0 && !member.muted) core_->Receive(member.link, {});
      }
      Collect();
    }
  }

  void Collect() {
    for (auto& record : core_->TakeRecords()) {
      journal_.push_back(std::move(record));
    }
    for (auto& [name, member] : members_) {
      v1::ServerFrame frame;
      if (member.link == 0) continue;
      ASSERT_TRUE(frame.ParseFromString(core_->TakeFrame(member.link)));
      for (v1::Reply& reply : *frame.mutable_replies()) Print(name, reply);
    }
  }

  void Print(char name, v1::Reply& reply) {
    Member& member = members_[name];
    v1::Result& result = *reply.mutable_result();
    if (result.has_welcome()) {
      member.generation = result.welcome().generation();
      member.instance = result.welcome().instance();
      result.mutable_welcome()->clear_instance();
    }
    // Reminders repeat every three seconds.
    const std::string reminder =
        result.notice().waiting() + result.notice().standing_by();
    if (!reminder.empty() &&
        std::exchange(member.reminder, reminder) == reminder) {
      return;
    }
    const uint64_t number = reply.numbers(0);
    absl::StrAppend(&said_, "    ", std::string(1, name), "< ",
                    number == 0 ? "" : absl::StrCat("#", number, " "),
                    Show(result), "\n");
  }

  std::unique_ptr<Coordinator> core_;
  Coordinator::Records journal_;
  Instant now_;
  std::map<char, Member> members_;
  std::string said_;
};

TEST(Scripts, SayWhatIsExpected) {
  int count = 0;
  for (const auto& entry :
       std::filesystem::directory_iterator("tests/scripts")) {
    Script script;
    std::string expected;
    std::string actual;
    std::ifstream file(entry.path());
    for (std::string line; std::getline(file, line);) {
      expected += line + "\n";
      if (line.starts_with(' ')) continue;
      actual += line + "\n";
      if (!line.empty() && !line.starts_with('#')) actual += script.Run(line);
    }
    EXPECT_EQ(actual, expected) << entry.path();
    if (const std::string folder = wire::GetEnv("REWRITE"); !folder.empty()) {
      std::ofstream(folder / entry.path().filename()) << actual;
    }
    ++count;
  }
  EXPECT_GT(count, 0);
}

}  // namespace
}  // namespace muster
