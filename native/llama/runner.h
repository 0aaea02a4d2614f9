// A context, and the hook that runs its passes on pagewise's cache.
#pragma once

#include "llama/hook.h"

namespace pagewise::llama {

struct Runner {
  Runner(llama_model* model, ggml_threadpool* pool, Context::Limits limits, PackedWeights* weights,
         const Ngrams* ngrams)
      : context(model, pool, limits), layout(readLayout(context)), hook(context, layout, weights, ngrams) {}

  Context context;
  Layout layout;
  Hook hook;
};

}  // namespace pagewise::llama
