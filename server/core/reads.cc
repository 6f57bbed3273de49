#include "server/core/reads.h"

#include "server/core/records.h"
#include "wire/limits.h"

namespace muster::core {
namespace {

// More than a link that is being read has waiting and in transit, so a result
// with this much behind it has arrived. Its acknowledgement may be long in
// coming, behind the rest of a frame's requests.
constexpr size_t kMostUndelivered = 16 * wire::kMiB;

size_t Weight(const Read& read) { return sizeof(Read) + read.result.size(); }

}  // namespace

void HoldRead(Member& member, uint64_t number, const absl::Cord& result) {
  member.read_bytes += Weight(member.held_reads.emplace_back(number, result));
  DropReads(member);
}

void KeepReads(State& state, Member& member) {
  for (const Read& read : member.held_reads) {
    if (!member.acknowledged.Contains(read.number) &&
        !member.results.contains(read.number)) {
      KeepResult(state, {{member.id(), read.number}}, read.result);
    }
  }
  member.kept_reads.splice(member.kept_reads.end(), member.held_reads);
}

void DropReads(Member& member) {
  for (std::list<Read>* reads : {&member.kept_reads, &member.held_reads}) {
    for (; !reads->empty(); reads->pop_front()) {
      const Read& oldest = reads->front();
      const size_t behind = member.read_bytes - Weight(oldest);
      if (behind <= kMostUndelivered &&
          !member.acknowledged.Contains(oldest.number)) {
        return;
      }
      member.read_bytes = behind;
      if (auto kept = member.results.extract(oldest.number)) {
        member.pinned_bytes -= kept.mapped()->size();
      }
    }
  }
}

}  // namespace muster::core
