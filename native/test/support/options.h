// What the command line asked for. main.cpp lists the options.
#pragma once

#include <string>
#include <vector>

#include "cpu/isa.h"

namespace pagewise::test {

struct Options {
  std::vector<const cpu::Isa*> isas;
  std::vector<const cpu::Isa*> alreadyTested;
  std::string cases;
  bool small = false;
};

const Options& options();

}  // namespace pagewise::test
