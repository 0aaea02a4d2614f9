#include "test/cache/history.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::map<std::string, int> events;
  pagewise::test::runHistory({data, size}, events);
  return 0;
}
