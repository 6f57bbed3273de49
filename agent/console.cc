#include "agent/console.h"

#include <algorithm>

#include "wire/limits.h"

namespace muster::agent {
namespace {

// How long a line may take to be finished before it is shown as it is, and how
// long it then holds up other streams.
constexpr absl::Duration kUnfinished = absl::Milliseconds(30);
constexpr absl::Duration kHold = absl::Seconds(1);
constexpr size_t kMostPending = 16 * wire::kMiB;

}  // namespace

std::shared_ptr<Console::Stream> Console::Open(int fd, std::string prefix) {
  return streams_.emplace_back(std::make_shared<Stream>(fd, std::move(prefix)));
}

void Console::Add(Stream& stream, std::string_view text, Instant now) {
  constexpr size_t kStdioBuffer = 4096;
  if (stream.pending.empty() || stream.cut) stream.since = now;
  stream.pending += text;
  stream.cut = text.size() % kStdioBuffer == 0;
}

Instant Console::Flush(Instant now) {
  if (const std::shared_ptr<Stream> owner = owner_) Flush(owner, now);
  Instant next = kNever;
  for (const auto& stream : streams_) next = std::min(next, Flush(stream, now));
  streams_.remove_if([](const auto& stream) {
    return stream->closed && stream->pending.empty();
  });
  return next;
}

Instant Console::Flush(const std::shared_ptr<Stream>& stream, Instant now) {
  const std::string& pending = stream->pending;
  if (pending.empty()) return kNever;
  const bool full = pending.size() > kMostPending;
  const Instant ripe = stream->cut ? kNever : stream->since + kUnfinished;
  size_t size = pending.rfind('\n') + 1;
  if (stream->closed ||
      (size == 0 && (full || now >= ripe || owner_ == stream))) {
    size = pending.size();
  }
  if (size == 0) return ripe;
  if (owner_ != nullptr && owner_ != stream) {
    const Instant due = stream->since + kHold;
    if (!owner_->closed && !redrawn_ && !full && now < due) return due;
    // Progress bars overwrite each other, as they would on a shared terminal.
    if (!redrawn_ || pending[0] != '\r') write_(owner_->fd, "\n");
    last_ = '\n';
    redrawn_ = false;
  }
  Emit(stream, size);
  stream->since = now;
  if (now == kNever) return Flush(stream, now);
  return pending.empty() || stream->cut ? kNever : now + kUnfinished;
}

void Console::Emit(const std::shared_ptr<Stream>& stream, size_t size) {
  const std::string_view text =
      std::string_view(stream->pending).substr(0, size);
  if (stream->prefix.empty()) {
    write_(stream->fd, text);
  } else {
    std::string prefixed;
    for (const char c : text) {
      if (c != '\r' && (last_ == '\n' || (last_ == '\r' && c != '\n'))) {
        prefixed += stream->prefix;
      }
      prefixed += last_ = c;
    }
    write_(stream->fd, prefixed);
  }
  last_ = text.back();
  owner_ = last_ == '\n' ? nullptr : stream;
  if (const size_t end = text.find_last_of("\r\n");
      end != std::string_view::npos) {
    redrawn_ = text[end] == '\r';
  }
  stream->pending.erase(0, size);
}

}  // namespace muster::agent
