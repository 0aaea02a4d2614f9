// Takes doctest's options, and these:
//
//   --isas=a,b    test exactly these instruction sets, and fail if one cannot run; default: all that can
//   --except=a,b  leave out the attention kernels that these sets also use, since another run tests them
//   --cases=DIR   the recorded cases; default: $PAGEWISE_CASES, or else test/fixtures/cases
//   --small       fewer and shorter shapes, for emulators
#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <sstream>

#include "error.h"
#include "test/support/options.h"

namespace pagewise::test {
namespace {

Options& chosen() {
  static Options value;
  return value;
}

std::vector<const cpu::Isa*> isasNamed(const std::string& list) {
  std::vector<const cpu::Isa*> isas;
  std::istringstream names(list);
  for (std::string name; std::getline(names, name, ',');) isas.push_back(&cpu::findIsa(name));
  return isas;
}

void parse(int count, char** arguments) {
  Options& options = chosen();
  const char* cases = std::getenv("PAGEWISE_CASES");
  options.cases = cases != nullptr && *cases != 0 ? cases : PAGEWISE_FIXTURES;
  for (const cpu::Isa& isa : cpu::knownIsas()) {
    if (isa.available) options.isas.push_back(&isa);
  }
  for (int i = 1; i < count; ++i) {
    const std::string argument = arguments[i];
    const std::string value = argument.substr(argument.find('=') + 1);
    if (argument == "--small") options.small = true;
    if (argument.starts_with("--cases=")) options.cases = value;
    if (argument.starts_with("--except=")) options.alreadyTested = isasNamed(value);
    if (argument.starts_with("--isas=")) {
      options.isas = isasNamed(value);
      if (options.isas.empty()) fail(ErrorCode::kRange, "--isas must name at least one instruction set");
    }
  }
}

void report() {
  for (const cpu::Isa& isa : cpu::knownIsas()) {
    const bool tested = std::ranges::count(options().isas, &isa) > 0;
    const char* skipped = isa.available ? "skipped (not asked for)" : "skipped (this CPU cannot run it)";
    std::cout << "[isa] " << isa.name << ": " << (tested ? "tested" : skipped) << '\n';
  }
}

}  // namespace

const Options& options() { return chosen(); }

}  // namespace pagewise::test

int main(int count, char** arguments) {
  try {
    pagewise::test::parse(count, arguments);
    const int status = doctest::Context(count, arguments).run();
    pagewise::test::report();
    return status;
  } catch (const std::exception& error) {
    std::cerr << "pagewise_tests: " << error.what() << '\n';
    return 2;
  }
}
