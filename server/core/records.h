// Changes to journaled state. A live coordinator and a replay make them with
// the same code, so the two cannot drift apart.
#ifndef MUSTER_SERVER_CORE_RECORDS_H_
#define MUSTER_SERVER_CORE_RECORDS_H_

#include <cstdint>
#include <vector>

#include "absl/strings/cord.h"
#include "absl/types/span.h"
#include "server/core/state.h"

namespace muster::core {

// Returns a record for `job`, whose change the caller fills in.
Record NewRecord(const Job& job, GroupId group = 0);

// Makes the change, with no replies and no timers. The record must have come
// from this code, in order: it is not validated.
void Apply(State& state, Record& record);

// Journals the record and applies it.
void Commit(State& state, Record record);

// Journals job.saved, which the caller has changed.
void SaveJob(State& state, const Job& job);

// Commit for the changes that are too frequent to build an unused record for.
void KeepResult(State& state, absl::Span<const Call> calls,
                const absl::Cord& result);
void KeepAcknowledged(State& state, Member& member, uint64_t first,
                      uint64_t last);
// Returns the watches that saw the change.
std::vector<Call> ChangeStore(State& state, const Job& job, Store& store,
                              const KeyStore::Change& change);

// Returns records that rebuild the journaled state. Equal states give equal
// records.
std::vector<Record> Snapshot(const State& state);

}  // namespace muster::core

#endif  // MUSTER_SERVER_CORE_RECORDS_H_
