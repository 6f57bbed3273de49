#ifndef MUSTER_SERVER_JOURNAL_SQLITE_H_
#define MUSTER_SERVER_JOURNAL_SQLITE_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/journal/storage.h"

namespace muster::server {

// Storage in FOLDER/journal.db, which is created if need be and locked for as
// long as the result lives. Until its first Commit, the files stay as they
// were. FailedPrecondition if another process has it, and DataLoss if it is
// damaged.
absl::StatusOr<std::unique_ptr<Storage>> OpenSqlite(const std::string& folder);

}  // namespace muster::server

#endif  // MUSTER_SERVER_JOURNAL_SQLITE_H_
