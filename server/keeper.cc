#include "server/keeper.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "wire/clock.h"
#include "wire/error.h"

namespace muster::server {
namespace {

using absl::StrCat;
using Kind = Storage::Standing::Kind;

constexpr absl::Duration kBetweenCampaigns = absl::Milliseconds(100);
constexpr absl::Duration kBetweenComplaints = absl::Seconds(10);
// How soon an idle leader learns that it has been deposed.
constexpr absl::Duration kIdleCheck = absl::Milliseconds(500);

absl::Status Lead(Storage& storage, Ward& ward) {
  Journal journal(storage, {});
  MUSTER_ASSIGN_OR_RETURN(Journal::Records records, journal.Open());
  ward.Lead(std::move(records));
  if (storage.contested()) ward.Log("this daemon leads");
  while (const std::optional<Ward::Batch> batch =
             ward.Seal(journal.HasChores() ? absl::ZeroDuration() : kIdleCheck,
                       journal.WantsSnapshot())) {
    MUSTER_RETURN_IF_ERROR(journal.Append(batch->records));
    ward.Committed(journal.bytes());
    if (batch->snapshot) journal.BeginSnapshot(*batch->snapshot);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status KeepJournal(Storage& storage, Ward& ward) {
  std::string followed;
  Instant next_complaint = -kNever;
  do {
    const absl::StatusOr<Storage::Standing> standing = storage.Campaign();
    if (absl::IsUnavailable(standing.status())) {
      const std::string why =
          StrCat("cannot reach ", standing.status().message());
      ward.StandBy(StrCat("it ", why));
      if (MonotonicNow() < next_complaint) continue;
      next_complaint = MonotonicNow() + kBetweenComplaints;
      ward.Log(why + "; still trying");
      continue;
    }
    MUSTER_RETURN_IF_ERROR(standing.status());
    if (standing->kind == Kind::kFollower) {
      const std::string why =
          StrCat("stands by for the daemon at ", standing->writer);
      ward.StandBy(StrCat("it ", why));
      if (std::exchange(followed, why) != why) ward.Log("this daemon " + why);
      continue;
    }
    // Thousands of clients that wait cost far less than as many that dial
    // again.
    ward.StandBy("");
    if (standing->kind == Kind::kHeir) continue;
    followed.clear();
    absl::Status end = Lead(storage, ward);
    if (absl::IsAborted(end)) ward.StandBy("it no longer leads");
    storage.Resign();
    if (!absl::IsAborted(end)) return end;
    ward.Log(StrCat("this daemon no longer leads: ", end.message()));
  } while (ward.Pause(kBetweenCampaigns));
  return absl::OkStatus();
}

}  // namespace muster::server
