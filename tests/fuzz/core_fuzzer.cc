// The libFuzzer target, which `./dev fuzz` builds and runs.
#include <cstddef>
#include <cstdint>

#include "tests/fuzz/feed.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  muster::fuzz::Feed({reinterpret_cast<const char*>(data), size});
  return 0;
}
