// Where a journal is kept.
#ifndef MUSTER_SERVER_JOURNAL_STORAGE_H_
#define MUSTER_SERVER_JOURNAL_STORAGE_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace muster::server {

// An ordered map with atomic, durable changes and one writer at a time. Its
// methods block, and are for one thread at a time.
//
// Aborted, from any method, means that this daemon is no longer the writer, and
// may campaign again. Unless a method says otherwise, other errors are final.
class Storage {
 public:
  using Entries = std::map<std::string, std::string>;

  struct Change {
    // Each is the first key and the one after the last. They go before `puts`.
    std::vector<std::pair<std::string, std::string>> erasures;
    Entries puts;

    bool empty() const { return erasures.empty() && puts.empty(); }
  };

  struct Standing {
    enum class Kind : uint8_t {
      kWriter,
      kFollower,
      // The writer is overdue, so that this daemon may soon take its place.
      kHeir,
    };
    Kind kind = Kind::kWriter;
    std::string writer;  // Its address, if it is another.
  };

  virtual ~Storage() = default;

  // For messages.
  virtual std::string name() const = 0;
  // Whether other daemons may want to write it.
  virtual bool contested() const { return false; }
  // The most bytes that one change should put.
  virtual size_t capacity() const = 0;

  // Becomes the writer, unless another is. Unavailable may be tried again.
  virtual absl::StatusOr<Standing> Campaign() { return Standing(); }
  // Lets another take over at once.
  virtual void Resign() {}

  // Changes nothing.
  virtual absl::StatusOr<Entries> Load() = 0;
  // OK proves that this daemon was the writer at some moment of the call, even
  // for an empty change. After an error, the change may have been made.
  virtual absl::Status Commit(const Change& change) = 0;
  // Frees the space of what has been erased.
  virtual void Reclaim() {}
};

}  // namespace muster::server

#endif  // MUSTER_SERVER_JOURNAL_STORAGE_H_
