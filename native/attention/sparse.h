#pragma once

#include "attention/attend.h"

namespace pagewise {

// Attends to each token's selected keys alone. They are taken in ascending order, as if they were a sequence
// of their own, so blocks and segments count from the first of them.
void attendSparse(const AttendCall& call, const Workers& workers);

}  // namespace pagewise
