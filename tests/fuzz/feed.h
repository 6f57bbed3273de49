#ifndef MUSTER_TESTS_FUZZ_FEED_H_
#define MUSTER_TESTS_FUZZ_FEED_H_

#include <string_view>

namespace muster::fuzz {

// Turns `input` into frames, closures and time for a coordinator. Some frames
// are raw bytes, and the rest have any fields set to small values. It ends the
// process if the core says anything malformed, or its journal does not replay.
// Returns the number of generations that formed.
int Feed(std::string_view input);

}  // namespace muster::fuzz

#endif  // MUSTER_TESTS_FUZZ_FEED_H_
