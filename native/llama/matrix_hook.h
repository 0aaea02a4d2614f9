// Runs a graph's products with quantised weights on pagewise's kernel, where it has one.
#pragma once

#include "cpu/borrowed_threads.h"
#include "cpu/matrix_product.h"
#include "llama/context.h"

namespace pagewise::llama {

class MatrixHook {
 public:
  MatrixHook(Context& context, cpu::BorrowedThreads& threads) : context_(context), threads_(threads) {}
  MatrixHook(const MatrixHook&) = delete;
  MatrixHook& operator=(const MatrixHook&) = delete;

  // Until this is given a kernel, every product is left to llama.cpp. There is no way back, since llama.cpp
  // may use a rewritten graph again.
  void use(const cpu::MatrixKernel& kernel) { kernel_ = &kernel; }
  void visit(Node& node);

 private:
  static void multiply(Node* node, int thread, int threads, void* self);

  Context& context_;
  cpu::BorrowedThreads& threads_;
  const cpu::MatrixKernel* kernel_ = nullptr;
  cpu::MatrixProduct product_;
};

}  // namespace pagewise::llama
