#include "cuda/driver.h"

namespace pagewise::cuda {

const FoundDriver& findDriver() {
  static const FoundDriver found{
      nullptr, "this build of pagewise has no CUDA back end (rebuild it with PAGEWISE_CUDA=ON)"};
  return found;
}

}  // namespace pagewise::cuda
