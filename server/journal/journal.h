#ifndef MUSTER_SERVER_JOURNAL_JOURNAL_H_
#define MUSTER_SERVER_JOURNAL_JOURNAL_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "muster/journal/v1/journal.pb.h"
#include "server/journal/storage.h"

namespace muster::server {

// A snapshot and the batches of records since, in the format that journal.proto
// describes. It stays within a constant factor of the state.
//
// Its methods block on the storage and return its errors, after which only Open
// may be called. Not thread-safe.
class Journal {
 public:
  using Records = std::vector<journal::v1::Record>;

  // The version of the stored format.
  static constexpr int kFormat = 1;

  struct Sizes {
    size_t piece = size_t{512} << 10;
    // A log shorter than this is not worth a snapshot.
    size_t least_log = size_t{4} << 20;
  };

  // `storage` must outlive the journal.
  Journal(Storage& storage, Sizes sizes) : storage_(storage), sizes_(sizes) {}

  // Returns what has been committed. DataLoss if that is damaged, and
  // FailedPrecondition if a later release wrote it; either leaves it untouched.
  absl::StatusOr<Records> Open();

  // Commits all of `records` or none, and does a share of the chores.
  absl::Status Append(const Records& records);

  bool WantsSnapshot() const;
  // Begins to replace all that has been appended. Later appends write it.
  void BeginSnapshot(const Records& snapshot);
  // Whether Append has work to do even with no records.
  bool HasChores() const;

  // Of the snapshot and the log.
  size_t bytes() const { return snapshot_bytes_ + log_bytes_; }

 private:
  // A snapshot that is being written.
  struct Draft {
    absl::Cord rest;
    size_t bytes = 0;
    size_t replaced_log_bytes = 0;
    journal::v1::Manifest manifest;
  };

  // Pieces from `oldest` to before `next` are stored.
  struct Series {
    const char* prefix;
    uint64_t oldest = 0;
    uint64_t next = 0;
  };

  absl::Status Read(Storage::Entries& entries, Series& series, uint64_t begin,
                    Records& records, size_t& bytes) const;
  absl::Status Write(Series& series, absl::Cord& rest, size_t most);
  absl::Status AdvanceDraft(Draft& draft, size_t most);
  void Sweep(Series& series, uint64_t live, uint64_t most);
  absl::Status Flush();

  Storage& storage_;
  const Sizes sizes_;
  journal::v1::Manifest manifest_;
  Series snapshot_{"snapshot/"};
  Series log_{"log/"};
  size_t snapshot_bytes_ = 0;
  size_t log_bytes_ = 0;
  std::optional<Draft> draft_;
  Storage::Change change_;
  size_t change_bytes_ = 0;
};

}  // namespace muster::server

#endif  // MUSTER_SERVER_JOURNAL_JOURNAL_H_
