// The part of llama.cpp's C interface that pagewise uses, under llama.cpp's names. The libraries are loaded
// at run time, so building needs none of its headers. test/download/llama-headers.test.ts compares every
// declaration here with the headers of kVersion.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pagewise::llama {

// What llama_version() returns.
constexpr const char* kVersion = "0.9.0-dev";

struct ggml_backend_buffer;
struct ggml_backend_device;
struct ggml_backend_reg;
struct ggml_context;
struct ggml_threadpool;
struct gguf_context;
struct llama_context;
struct llama_memory_i;
struct llama_model;
struct llama_model_kv_override;
struct llama_model_tensor_buft_override;
struct llama_sampler_seq_config;
struct llama_vocab;

enum : int {
  GGML_HINT_SRC0_IS_HADAMARD = 1,
  GGML_N_TASKS_MAX = -1,
  GGML_ROPE_TYPE_NORMAL = 0,
  GGML_ROPE_TYPE_NEOX = 2,
  GGML_ROPE_TYPE_MROPE = 8,
  GGML_ROPE_TYPE_IMROPE = 40,
  GGML_TENSOR_FLAG_INPUT = 1,
  GGML_TENSOR_FLAG_COMPUTE = 16,
};

enum ggml_op : int {
  GGML_OP_NONE = 0,
  GGML_OP_MUL = 7,
  GGML_OP_CONCAT = 22,
  GGML_OP_RMS_NORM = 25,
  GGML_OP_MUL_MAT = 29,
  GGML_OP_MUL_MAT_ID = 30,
  GGML_OP_SCALE = 32,
  GGML_OP_CPY = 34,
  GGML_OP_CONT = 35,
  GGML_OP_RESHAPE = 36,
  GGML_OP_VIEW = 37,
  GGML_OP_PERMUTE = 38,
  GGML_OP_TRANSPOSE = 39,
  GGML_OP_GET_ROWS = 40,
  GGML_OP_SET_ROWS = 42,
  GGML_OP_ROPE = 48,
  GGML_OP_TOP_K = 70,
  GGML_OP_FILL = 73,
  GGML_OP_FLASH_ATTN_EXT = 74,
  GGML_OP_SSM_CONV = 76,
  GGML_OP_GATED_DELTA_NET = 86,
  GGML_OP_LIGHTNING_INDEXER = 87,
  GGML_OP_DSV4_HC_PRE = 89,
  GGML_OP_DSV4_HC_POST = 90,
  GGML_OP_TOP_K_MASK = 91,
  GGML_OP_CUSTOM = 96,
};

enum ggml_type : int { GGML_TYPE_F32 = 0, GGML_TYPE_F16 = 1 };
enum ggml_log_level : int { GGML_LOG_LEVEL_ERROR = 4 };
enum ggml_backend_buffer_usage : int {
  GGML_BACKEND_BUFFER_USAGE_ANY = 0,
  GGML_BACKEND_BUFFER_USAGE_WEIGHTS = 1
};
enum ggml_backend_dev_type : int { GGML_BACKEND_DEVICE_TYPE_CPU = 0, GGML_BACKEND_DEVICE_TYPE_ACCEL = 3 };
enum gguf_type : int { GGUF_TYPE_ARRAY = 9, GGUF_TYPE_UINT64 = 10 };
enum llama_flash_attn_type : int { LLAMA_FLASH_ATTN_TYPE_ENABLED = 1 };
enum llama_token_attr : int { LLAMA_TOKEN_ATTR_UNKNOWN = 1, LLAMA_TOKEN_ATTR_CONTROL = 8 };
enum llama_vocab_type : int { LLAMA_VOCAB_TYPE_NONE = 0 };

enum ggml_sched_priority : int;
enum llama_attention_type : int;
enum llama_context_type : int;
enum llama_lazy_mode : int;
enum llama_load_mode : int;
enum llama_pooling_type : int;
enum llama_rope_scaling_type : int;
enum llama_split_mode : int;

struct ggml_tensor {
  ggml_type type;
  ggml_backend_buffer* buffer;
  int64_t ne[4];  // sizes, innermost first
  size_t nb[4];   // strides in bytes
  ggml_op op;
  int32_t op_params[16];
  int32_t flags;
  ggml_tensor* src[10];
  ggml_tensor* view_src;  // the owner of a view's memory, however many views lie between
  size_t view_offs;
  void* data;
  char name[64];
  void* extra;
  char padding[8];
};

using ggml_custom_op_t = void (*)(ggml_tensor* node, int thread, int threads, void* data);
using ggml_backend_sched_eval_callback = bool (*)(ggml_tensor* node, bool isAsking, void* data);
using ggml_abort_callback = bool (*)(void* data);
using ggml_log_callback = void (*)(ggml_log_level level, const char* text, void* data);
using llama_progress_callback = bool (*)(float progress, void* data);

// The op_params of GGML_OP_CUSTOM.
struct ggml_custom_op_params {
  ggml_custom_op_t fun;
  int n_tasks;
  void* userdata;
};

struct ggml_threadpool_params {
  bool cpumask[512];
  int n_threads;
  ggml_sched_priority prio;
  uint32_t poll;
  bool strict_cpu;
  bool paused;
};

struct gguf_init_params {
  bool no_alloc;
  ggml_context** ctx;
};

struct llama_batch {
  int32_t n_tokens;
  int32_t* token;
  float* embd;
  int32_t* pos;
  int32_t* n_seq_id;
  int32_t** seq_id;
  int8_t* logits;
};

struct llama_model_params {
  ggml_backend_device** devices;
  const llama_model_tensor_buft_override* tensor_buft_overrides;
  int32_t n_gpu_layers;
  llama_split_mode split_mode;
  llama_load_mode load_mode;
  llama_lazy_mode lazy_mode;
  int32_t main_gpu;
  const float* tensor_split;
  llama_progress_callback progress_callback;
  void* progress_callback_user_data;
  const llama_model_kv_override* kv_overrides;
  bool vocab_only;
  bool check_tensors;
  bool use_extra_bufts;
  bool no_host;
  bool no_alloc;
  bool load_mtp;
};

struct llama_context_params {
  uint32_t n_ctx;
  uint32_t n_batch;
  uint32_t n_ubatch;
  uint32_t n_seq_max;
  uint32_t n_rs_seq;
  uint32_t n_outputs_max;
  uint32_t n_outputs_max_per_seq;
  int32_t n_threads;
  int32_t n_threads_batch;
  llama_context_type ctx_type;
  llama_rope_scaling_type rope_scaling_type;
  llama_pooling_type pooling_type;
  llama_attention_type attention_type;
  llama_flash_attn_type flash_attn_type;
  float rope_freq_base;
  float rope_freq_scale;
  float yarn_ext_factor;
  float yarn_attn_factor;
  float yarn_beta_fast;
  float yarn_beta_slow;
  uint32_t yarn_orig_ctx;
  float defrag_thold;
  ggml_backend_sched_eval_callback cb_eval;
  void* cb_eval_user_data;
  ggml_type type_k;
  ggml_type type_v;
  size_t moe_cache_size;
  ggml_abort_callback abort_callback;
  void* abort_callback_data;
  bool embeddings;
  bool offload_kqv;
  bool no_perf;
  bool op_offload;
  bool swa_full;
  bool kv_unified;
  llama_sampler_seq_config* samplers;
  size_t n_samplers;
  llama_context* ctx_other;
};

// `enum` marks a type that has the name of a function.
// clang-format off
#define PAGEWISE_LLAMA_FUNCTIONS(F) \
  F(ggml_backend_buffer_get_usage, ggml_backend_buffer_usage(ggml_backend_buffer*)) \
  F(ggml_backend_buffer_name, const char*(ggml_backend_buffer*)) \
  F(ggml_backend_dev_backend_reg, ggml_backend_reg*(ggml_backend_device*)) \
  F(ggml_backend_dev_by_type, ggml_backend_device*(enum ggml_backend_dev_type)) \
  F(ggml_backend_load_all_from_path, void(const char*)) \
  F(ggml_backend_reg_get_proc_address, void*(ggml_backend_reg*, const char*)) \
  F(ggml_backend_unload, void(ggml_backend_reg*)) \
  F(ggml_is_contiguous, bool(const ggml_tensor*)) \
  F(ggml_nbytes, size_t(const ggml_tensor*)) \
  F(ggml_op_desc, const char*(const ggml_tensor*)) \
  F(ggml_rope_yarn_corr_dims, void(int, int, float, float, float, float*)) \
  F(ggml_threadpool_params_default, ggml_threadpool_params(int)) \
  F(gguf_find_key, int64_t(const gguf_context*, const char*)) \
  F(gguf_free, void(gguf_context*)) \
  F(gguf_get_arr_data, const void*(const gguf_context*, int64_t)) \
  F(gguf_get_arr_n, size_t(const gguf_context*, int64_t)) \
  F(gguf_get_arr_type, gguf_type(const gguf_context*, int64_t)) \
  F(gguf_get_kv_type, gguf_type(const gguf_context*, int64_t)) \
  F(gguf_init_from_file, gguf_context*(const char*, gguf_init_params)) \
  F(llama_attach_threadpool, void(llama_context*, ggml_threadpool*, ggml_threadpool*)) \
  F(llama_backend_init, void()) \
  F(llama_context_default_params, llama_context_params()) \
  F(llama_decode, int32_t(llama_context*, llama_batch)) \
  F(llama_free, void(llama_context*)) \
  F(llama_get_logits_ith, float*(llama_context*, int32_t)) \
  F(llama_get_memory, llama_memory_i*(const llama_context*)) \
  F(llama_init_from_model, llama_context*(llama_model*, llama_context_params)) \
  F(llama_log_set, void(ggml_log_callback, void*)) \
  F(llama_max_parallel_sequences, size_t()) \
  F(llama_memory_clear, void(llama_memory_i*, bool)) \
  F(llama_memory_seq_cp, void(llama_memory_i*, int32_t, int32_t, int32_t, int32_t)) \
  F(llama_model_chat_template, const char*(const llama_model*, const char*)) \
  F(llama_model_default_params, llama_model_params()) \
  F(llama_model_free, void(llama_model*)) \
  F(llama_model_get_vocab, const llama_vocab*(const llama_model*)) \
  F(llama_model_has_encoder, bool(const llama_model*)) \
  F(llama_model_is_diffusion, bool(const llama_model*)) \
  F(llama_model_load_from_file, llama_model*(const char*, llama_model_params)) \
  F(llama_model_meta_val_str, int32_t(const llama_model*, const char*, char*, size_t)) \
  F(llama_model_n_ctx_train, int32_t(const llama_model*)) \
  F(llama_model_n_swa, int32_t(const llama_model*)) \
  F(llama_model_size, uint64_t(const llama_model*)) \
  F(llama_set_n_threads, void(llama_context*, int32_t, int32_t)) \
  F(llama_token_to_piece, int32_t(const llama_vocab*, int32_t, char*, int32_t, int32_t, bool)) \
  F(llama_tokenize, int32_t(const llama_vocab*, const char*, int32_t, int32_t*, int32_t, bool, bool)) \
  F(llama_version, const char*()) \
  F(llama_vocab_bos, int32_t(const llama_vocab*)) \
  F(llama_vocab_eos, int32_t(const llama_vocab*)) \
  F(llama_vocab_get_add_bos, bool(const llama_vocab*)) \
  F(llama_vocab_get_attr, llama_token_attr(const llama_vocab*, int32_t)) \
  F(llama_vocab_get_suppress_tokens, const int32_t*(const llama_vocab*, int32_t*)) \
  F(llama_vocab_is_eog, bool(const llama_vocab*, int32_t)) \
  F(llama_vocab_n_tokens, int32_t(const llama_vocab*)) \
  F(llama_vocab_type, enum llama_vocab_type(const llama_vocab*))

// These are in whichever library of CPU kernels ggml chooses, and come from its registry.
#define PAGEWISE_LLAMA_CPU_FUNCTIONS(F) \
  F(ggml_threadpool_free, void(ggml_threadpool*)) \
  F(ggml_threadpool_new, ggml_threadpool*(ggml_threadpool_params*))
// clang-format on

}  // namespace pagewise::llama
