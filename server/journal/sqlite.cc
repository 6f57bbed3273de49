#include "server/journal/sqlite.h"

#include <fcntl.h>
#include <sqlite3.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "wire/error.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::server {
namespace {

using absl::StrCat;
using Statement = std::unique_ptr<sqlite3_stmt, decltype(&sqlite3_finalize)>;

class Sqlite final : public Storage {
 public:
  explicit Sqlite(std::string folder) : folder_(std::move(folder)) {}
  ~Sqlite() override {
    put_.reset();
    erase_.reset();
    sqlite3_close(db_);
    for (const int fd : {witness_fd_, folder_fd_}) {
      if (fd >= 0) close(fd);
    }
  }

  std::string name() const override {
    return StrCat("the state in ", wire::Quote(folder_));
  }
  size_t capacity() const override { return 16 * wire::kMiB; }

  absl::Status Open() {
    MUSTER_RETURN_IF_ERROR(LockFolder());
    const std::string path = folder_ + "/journal.db";
    const bool has_log = access((path + "-wal").c_str(), F_OK) == 0;
    std::error_code absent;
    const auto size = std::filesystem::file_size(path, absent);
    // SQLite would take either for a new database, and delete the log.
    if (absent ? has_log : size == 0) {
      return absl::DataLossError(StrCat(name(), " is damaged: journal.db is ",
                                        absent ? "missing" : "empty"));
    }
    if (absent) MUSTER_RETURN_IF_ERROR(Create(path));
    MUSTER_RETURN_IF_ERROR(Connect(path));
    sqlite3_db_config(db_, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_log ? 1 : 0,
                      nullptr);
    // With an exclusive lock, the log needs no shared memory, which NFS lacks.
    MUSTER_RETURN_IF_ERROR(
        Run("PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = FULL;"
            "PRAGMA secure_delete = OFF; PRAGMA journal_size_limit = 8388608;"
            "BEGIN EXCLUSIVE; COMMIT"));
    MUSTER_ASSIGN_OR_RETURN(put_, Prepare("REPLACE INTO pieces VALUES (?, ?)"));
    MUSTER_ASSIGN_OR_RETURN(
        erase_, Prepare("DELETE FROM pieces WHERE key >= ? AND key < ?"));
    return absl::OkStatus();
  }

  absl::StatusOr<Entries> Load() override {
    MUSTER_ASSIGN_OR_RETURN(const Statement check,
                            Prepare("PRAGMA integrity_check(1)"));
    MUSTER_RETURN_IF_ERROR(Check(sqlite3_step(check.get())));
    if (Column(check, 0) != "ok") return Check(SQLITE_CORRUPT);
    MUSTER_RETURN_IF_ERROR(CountCommits());
    MUSTER_ASSIGN_OR_RETURN(const Statement rows,
                            Prepare("SELECT key, value FROM pieces"));
    Entries entries;
    int code = 0;
    while ((code = sqlite3_step(rows.get())) == SQLITE_ROW) {
      entries.emplace(Column(rows, 0), Column(rows, 1));
    }
    MUSTER_RETURN_IF_ERROR(Check(code));
    return entries;
  }

  absl::Status Commit(const Change& change) override {
    if (change.empty()) return absl::OkStatus();
    if (witness_fd_ < 0) {
      witness_fd_ = open(WitnessPath().c_str(), O_CREAT | O_WRONLY | O_CLOEXEC,
                         S_IRUSR | S_IWUSR);
      if (witness_fd_ < 0) {
        return absl::ErrnoToStatus(errno, "cannot keep " + name());
      }
      sqlite3_db_config(db_, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, nullptr);
    }
    MUSTER_RETURN_IF_ERROR(Run("BEGIN"));
    for (const auto& [begin, end] : change.erasures) {
      MUSTER_RETURN_IF_ERROR(Run(erase_, begin, end));
    }
    for (const auto& [key, value] : change.puts) {
      MUSTER_RETURN_IF_ERROR(Run(put_, key, value));
    }
    MUSTER_RETURN_IF_ERROR(
        Run(StrCat("PRAGMA user_version = ", static_cast<int32_t>(++commits_),
                   "; COMMIT")
                .c_str()));
    // It needs no sync, and no success: one that is behind does no harm.
    std::ignore = pwrite(witness_fd_, &commits_, sizeof(commits_), 0);
    return absl::OkStatus();
  }

  void Reclaim() override {
    Run("PRAGMA incremental_vacuum(16384)").IgnoreError();
  }

 private:
  static std::string Column(const Statement& row, int index) {
    const void* data = sqlite3_column_blob(row.get(), index);
    return {static_cast<const char*>(data),
            static_cast<size_t>(sqlite3_column_bytes(row.get(), index))};
  }

  std::string WitnessPath() const { return folder_ + "/commits"; }

  // SQLite takes damage in its log for the log's end. So commits are counted
  // both in the database and beside it, modulo 2^32.
  absl::Status CountCommits() {
    MUSTER_ASSIGN_OR_RETURN(const Statement count,
                            Prepare("PRAGMA user_version"));
    MUSTER_RETURN_IF_ERROR(Check(sqlite3_step(count.get())));
    commits_ = sqlite3_column_int(count.get(), 0);
    uint32_t witnessed = 0;
    std::ifstream(WitnessPath(), std::ios::binary)
        .read(reinterpret_cast<char*>(&witnessed), sizeof(witnessed));
    const auto lost = static_cast<int32_t>(witnessed - commits_);
    if (witnessed == 0 || lost <= 0) return absl::OkStatus();
    return absl::DataLossError(
        StrCat(name(), " is damaged: its last ", lost,
               " commits are gone; to go on without them, delete the file "
               "\"commits\" there"));
  }

  absl::Status InUse() const {
    return absl::FailedPreconditionError(
        StrCat(name(),
               " is in use by another process; give each daemon a --state of "
               "its own"));
  }

  absl::Status LockFolder() {
    std::error_code error;
    if (std::filesystem::create_directories(folder_, error)) {
      chmod(folder_.c_str(), S_IRWXU);
    }
    folder_fd_ = open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder_fd_ < 0 || access(folder_.c_str(), W_OK) != 0) {
      return wire::Annotate("",
                            absl::ErrnoToStatus(error ? error.value() : errno,
                                                "cannot keep " + name()),
                            "; give --state another folder, or none");
    }
    // SQLite's own lock cannot cover the creation of its file.
    return flock(folder_fd_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK
               ? InUse()
               : absl::OkStatus();
  }

  // Under another name, so that a file with this one is always whole.
  absl::Status Create(const std::string& path) {
    const std::string draft = path + ".new";
    const std::string what = "cannot create " + name();
    const int fd = open(draft.c_str(), O_CREAT | O_TRUNC | O_WRONLY | O_CLOEXEC,
                        S_IRUSR | S_IWUSR);
    if (fd < 0) return absl::ErrnoToStatus(errno, what);
    close(fd);
    MUSTER_RETURN_IF_ERROR(Connect(draft));
    MUSTER_RETURN_IF_ERROR(
        Run("PRAGMA locking_mode = EXCLUSIVE; PRAGMA auto_vacuum = INCREMENTAL;"
            "CREATE TABLE pieces (key BLOB PRIMARY KEY, value BLOB NOT NULL);"
            "PRAGMA journal_mode = WAL"));
    MUSTER_RETURN_IF_ERROR(Check(sqlite3_close(std::exchange(db_, nullptr))));
    const int parent = openat(folder_fd_, "..", O_RDONLY | O_CLOEXEC);
    fsync(parent);
    close(parent);
    const bool named =
        rename(draft.c_str(), path.c_str()) == 0 && fsync(folder_fd_) == 0;
    return absl::ErrnoToStatus(named ? 0 : errno, what);
  }

  absl::Status Connect(const std::string& path) {
    // An absolute path cannot be mistaken for a URI.
    return Check(sqlite3_open_v2(std::filesystem::absolute(path).c_str(), &db_,
                                 SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX,
                                 nullptr));
  }

  absl::Status Check(int code) const {
    if (code == SQLITE_OK || code == SQLITE_ROW || code == SQLITE_DONE) {
      return absl::OkStatus();
    }
    if (code == SQLITE_BUSY) return InUse();
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB ||
        code == SQLITE_ERROR) {
      return absl::DataLossError(StrCat(
          name(), " is damaged: ",
          code == SQLITE_ERROR ? sqlite3_errmsg(db_) : sqlite3_errstr(code)));
    }
    const int cause = code == SQLITE_FULL ? ENOSPC : sqlite3_system_errno(db_);
    return absl::InternalError(
        StrCat("cannot keep ", name(), ": ",
               cause == 0 ? sqlite3_errstr(code) : std::strerror(cause)));
  }

  absl::StatusOr<Statement> Prepare(const char* sql) const {
    sqlite3_stmt* statement = nullptr;
    MUSTER_RETURN_IF_ERROR(
        Check(sqlite3_prepare_v2(db_, sql, -1, &statement, nullptr)));
    return Statement(statement, sqlite3_finalize);
  }

  absl::Status Run(const char* sql) const {
    return Check(sqlite3_exec(db_, sql, nullptr, nullptr, nullptr));
  }

  absl::Status Run(const Statement& statement, const std::string& first,
                   const std::string& second) const {
    sqlite3_bind_blob64(statement.get(), 1, first.data(), first.size(),
                        SQLITE_STATIC);
    sqlite3_bind_blob64(statement.get(), 2, second.data(), second.size(),
                        SQLITE_STATIC);
    absl::Status status = Check(sqlite3_step(statement.get()));
    sqlite3_reset(statement.get());
    return status;
  }

  const std::string folder_;
  int folder_fd_ = -1;
  sqlite3* db_ = nullptr;
  Statement put_{nullptr, sqlite3_finalize};
  Statement erase_{nullptr, sqlite3_finalize};
  uint32_t commits_ = 0;
  int witness_fd_ = -1;  // Open from the first commit on.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Storage>> OpenSqlite(const std::string& folder) {
  auto storage = std::make_unique<Sqlite>(folder);
  MUSTER_RETURN_IF_ERROR(storage->Open());
  return storage;
}

}  // namespace muster::server
