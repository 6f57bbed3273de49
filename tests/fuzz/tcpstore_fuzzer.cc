#include <cstddef>
#include <cstdint>

#include "tests/fuzz/parse.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  muster::fuzz::Parse({reinterpret_cast<const char*>(data), size});
  return 0;
}
