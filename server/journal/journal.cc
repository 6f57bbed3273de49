#include "server/journal/journal.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/util/delimited_message_util.h"
#include "wire/error.h"
#include "wire/text.h"

namespace muster::server {
namespace {

using absl::StrCat;
using google::protobuf::io::CodedOutputStream;

constexpr char kFormatKey[] = "format";
constexpr char kManifestKey[] = "manifest";
constexpr size_t kChecksumBytes = 4;
// A piece takes room beyond its bytes, and time to load.
constexpr size_t kPieceOverhead = 128;

std::string KeyOf(const char* prefix, uint64_t number) {
  return StrCat(prefix, absl::Dec(number, absl::kZeroPad20));
}

std::string Checksum(std::string_view key, std::string_view body) {
  std::string bytes(kChecksumBytes, '\0');
  (void)CodedOutputStream::WriteLittleEndian32ToArray(
      static_cast<uint32_t>(absl::ExtendCrc32c(absl::ComputeCrc32c(key), body)),
      reinterpret_cast<uint8_t*>(bytes.data()));
  return bytes;
}

std::string Seal(std::string_view key, const absl::Cord& data, bool last) {
  std::string piece(1, last ? '\1' : '\0');
  piece.reserve(1 + data.size() + kChecksumBytes);
  absl::AppendCordToString(data, &piece);
  piece += Checksum(key, piece);
  return piece;
}

struct Piece {
  absl::Cord data;
  bool last = false;
};

// Takes the piece out of `entries`.
absl::StatusOr<Piece> Unseal(Storage::Entries& entries,
                             const std::string& key) {
  auto node = entries.extract(key);
  if (node.empty()) return absl::DataLossError(StrCat(key, " is missing"));
  std::string& piece = node.mapped();
  const size_t body = std::max(piece.size(), kChecksumBytes) - kChecksumBytes;
  if (body == 0 || !piece.ends_with(Checksum(
                       key, std::string_view(piece).substr(0, body)))) {
    return absl::DataLossError(StrCat(key, " fails its checksum"));
  }
  const bool last = piece[0] != '\0';
  return Piece{absl::Cord(std::move(piece)).Subcord(1, body - 1), last};
}

// Shares the memory of large values.
absl::Cord Encode(const Journal::Records& records) {
  constexpr size_t kWorthSharing = 4096;
  constexpr size_t kLongestVarint = 10;
  absl::Cord bytes;
  std::string small;
  for (const auto& record : records) {
    const size_t size = record.ByteSizeLong();
    const bool share = size >= kWorthSharing;
    const size_t had = small.size();
    small.resize(had + kLongestVarint + (share ? 0 : size));
    auto* const start = reinterpret_cast<uint8_t*>(small.data());
    uint8_t* end = CodedOutputStream::WriteVarint64ToArray(size, start + had);
    if (!share) end = record.SerializeWithCachedSizesToArray(end);
    small.resize(end - start);
    if (!share) continue;
    bytes.Append(std::exchange(small, {}));
    bytes.Append(record.SerializeAsCord());
  }
  bytes.Append(std::move(small));
  return bytes;
}

bool Decode(const absl::Cord& bytes, Journal::Records& records) {
  google::protobuf::io::CordInputStream stream(&bytes);
  while (std::cmp_less(stream.ByteCount(), bytes.size())) {
    if (!google::protobuf::util::ParseDelimitedFromZeroCopyStream(
            &records.emplace_back(), &stream, nullptr)) {
      return false;
    }
  }
  return true;
}

// The number of the series' first piece, or else `otherwise`.
uint64_t FirstOf(const Storage::Entries& entries, std::string_view prefix,
                 uint64_t otherwise) {
  const auto it = entries.lower_bound(std::string(prefix));
  uint64_t number = 0;
  return it != entries.end() && it->first.starts_with(prefix) &&
                 absl::SimpleAtoi(it->first.substr(prefix.size()), &number)
             ? number
             : otherwise;
}

}  // namespace

absl::StatusOr<Journal::Records> Journal::Open() {
  MUSTER_ASSIGN_OR_RETURN(Storage::Entries entries, storage_.Load());
  change_ = {};
  change_bytes_ = snapshot_bytes_ = log_bytes_ = 0;
  draft_.reset();
  if (entries.empty()) {
    entries = {{kFormatKey, StrCat(kFormat)},
               {kManifestKey, Seal(kManifestKey, {}, true)}};
    change_.puts = entries;
  }
  int format = 0;
  if (absl::SimpleAtoi(entries[kFormatKey], &format) && format > kFormat) {
    return absl::FailedPreconditionError(StrCat(
        storage_.name(), " has format ", format,
        ", from a later release of muster; this one reads format ", kFormat));
  }

  Records records;
  const absl::Status damage = [&]() -> absl::Status {
    MUSTER_ASSIGN_OR_RETURN(const Piece manifest,
                            Unseal(entries, kManifestKey));
    if (format != kFormat || !manifest_.ParseFromString(manifest.data)) {
      return absl::DataLossError("its format is unreadable");
    }
    // What lies beyond is a draft that was never finished.
    entries.erase(
        entries.lower_bound(KeyOf(snapshot_.prefix, manifest_.snapshot_end())),
        entries.end());
    MUSTER_RETURN_IF_ERROR(Read(entries, snapshot_, manifest_.snapshot_begin(),
                                records, snapshot_bytes_));
    if (snapshot_.next != manifest_.snapshot_end()) {
      return absl::DataLossError("the end of the snapshot is missing");
    }
    return Read(entries, log_, manifest_.log_begin(), records, log_bytes_);
  }();
  if (!damage.ok()) {
    return wire::Annotate(StrCat(storage_.name(), " is damaged: "), damage);
  }
  for (const Series& series : {snapshot_, log_}) {
    change_.erasures.emplace_back(KeyOf(series.prefix, series.next),
                                  KeyOf(series.prefix, UINT64_MAX));
  }
  MUSTER_RETURN_IF_ERROR(Flush());
  return records;
}

absl::Status Journal::Read(Storage::Entries& entries, Series& series,
                           uint64_t begin, Records& records,
                           size_t& bytes) const {
  series.oldest = std::min(begin, FirstOf(entries, series.prefix, begin));
  series.next = begin;
  absl::Cord batch;
  for (uint64_t number = begin;; ++number) {
    const std::string key = KeyOf(series.prefix, number);
    const auto later = entries.lower_bound(key);
    // A batch that lacks its end was never acknowledged.
    if (later == entries.end() || !later->first.starts_with(series.prefix)) {
      return absl::OkStatus();
    }
    MUSTER_ASSIGN_OR_RETURN(const Piece piece, Unseal(entries, key));
    batch.Append(piece.data);
    if (!piece.last) continue;
    bytes += batch.size();
    series.next = number + 1;
    if (!Decode(std::exchange(batch, {}), records)) {
      return absl::DataLossError(StrCat(key, " holds no valid records"));
    }
  }
}

absl::Status Journal::Append(const Records& records) {
  // A snapshot must be done long before the log calls for the next.
  constexpr size_t kDraftPace = 4;
  absl::Cord batch = Encode(records);
  const size_t size = batch.size();
  const bool had_chores = HasChores();
  log_bytes_ += size;
  // Erasing must keep up with writing, but not stall a small write.
  const uint64_t pieces = 256 + size / kPieceOverhead;
  Sweep(snapshot_, manifest_.snapshot_begin(), pieces);
  Sweep(log_, manifest_.log_begin(), pieces);
  const bool swept = had_chores && !HasChores();
  MUSTER_RETURN_IF_ERROR(Write(log_, batch, size));
  if (draft_) {
    MUSTER_RETURN_IF_ERROR(
        AdvanceDraft(*draft_, std::max(sizes_.piece, kDraftPace * size)));
  }
  MUSTER_RETURN_IF_ERROR(Flush());
  if (swept) storage_.Reclaim();
  return absl::OkStatus();
}

absl::Status Journal::Write(Series& series, absl::Cord& rest, size_t most) {
  for (size_t written = 0; !rest.empty() && written < most;) {
    const size_t size = std::min(rest.size(), sizes_.piece);
    if (change_bytes_ + size > storage_.capacity()) {
      MUSTER_RETURN_IF_ERROR(Flush());
    }
    const std::string key = KeyOf(series.prefix, series.next++);
    change_.puts[key] = Seal(key, rest.Subcord(0, size), size == rest.size());
    rest.RemovePrefix(size);
    change_bytes_ += size;
    written += size;
  }
  return absl::OkStatus();
}

absl::Status Journal::AdvanceDraft(Draft& draft, size_t most) {
  MUSTER_RETURN_IF_ERROR(Write(snapshot_, draft.rest, most));
  if (!draft.rest.empty()) return absl::OkStatus();
  manifest_ = draft.manifest;
  manifest_.set_snapshot_end(snapshot_.next);
  change_.puts[kManifestKey] =
      Seal(kManifestKey, manifest_.SerializeAsCord(), true);
  snapshot_bytes_ = draft.bytes;
  log_bytes_ -= draft.replaced_log_bytes;
  draft_.reset();
  return absl::OkStatus();
}

void Journal::Sweep(Series& series, uint64_t live, uint64_t most) {
  if (series.oldest == live) return;
  const uint64_t end = std::min(live, series.oldest + most);
  change_.erasures.emplace_back(
      KeyOf(series.prefix, std::exchange(series.oldest, end)),
      KeyOf(series.prefix, end));
}

absl::Status Journal::Flush() {
  change_bytes_ = 0;
  return storage_.Commit(std::exchange(change_, {}));
}

bool Journal::WantsSnapshot() const {
  const size_t pieces = log_.next - manifest_.log_begin();
  return !HasChores() &&
         log_bytes_ + pieces * std::min(kPieceOverhead, sizes_.piece) >
             std::max(sizes_.least_log, snapshot_bytes_ / 2);
}

void Journal::BeginSnapshot(const Records& snapshot) {
  Draft draft{.rest = Encode(snapshot), .replaced_log_bytes = log_bytes_};
  draft.bytes = draft.rest.size();
  draft.manifest.set_snapshot_begin(snapshot_.next);
  draft.manifest.set_log_begin(log_.next);
  draft_ = std::move(draft);
}

bool Journal::HasChores() const {
  return draft_ || snapshot_.oldest != manifest_.snapshot_begin() ||
         log_.oldest != manifest_.log_begin();
}

}  // namespace muster::server
