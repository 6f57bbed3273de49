// The thread that keeps a coordinator's journal, and decides when it leads.
#ifndef MUSTER_SERVER_KEEPER_H_
#define MUSTER_SERVER_KEEPER_H_

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/journal/journal.h"

namespace muster::server {

// What the keeper drives. All calls come from its thread.
class Ward {
 public:
  struct Batch {
    Journal::Records records;
    // Of the state that those lead to.
    std::optional<Journal::Records> snapshot;
  };

  virtual ~Ward() = default;

  // Drops the state, if any. Clients are told `why`, or if that is empty, kept
  // waiting.
  virtual void StandBy(const std::string& why) = 0;
  virtual void Lead(Journal::Records records) = 0;
  // Blocks for up to `patience`, until something waits for a commit. Returns
  // nothing once the server is stopping.
  virtual std::optional<Batch> Seal(absl::Duration patience, bool snapshot) = 0;
  // The last batch is durable, so what waited for it may be told.
  virtual void Committed(size_t journal_bytes) = 0;
  // Blocks for `duration`, unless the server is stopping, and returns whether
  // not.
  virtual bool Pause(absl::Duration duration) = 0;
  virtual void Log(const std::string& line) = 0;
};

// Blocks until the server stops, or the journal fails for good.
absl::Status KeepJournal(Storage& storage, Ward& ward);

}  // namespace muster::server

#endif  // MUSTER_SERVER_KEEPER_H_
