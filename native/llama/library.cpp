#include "llama/library.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

#include <cstdio>
#include <filesystem>
#include <mutex>
#include <string_view>
#include <utility>

#include "error.h"

namespace pagewise::llama {
namespace {

Api loadedApi;
thread_local std::string loggedErrors;

void* openLibrary(const std::string& path) {
#ifdef _WIN32
  const std::filesystem::path wide(std::u8string(path.begin(), path.end()));
  if (void* library = LoadLibraryExW(wide.c_str(), nullptr, LOAD_WITH_ALTERED_SEARCH_PATH)) return library;
  fail(ErrorCode::kUnsupported, "llama.cpp did not load: error ", GetLastError(), " for ", path);
#else
  if (void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
  fail(ErrorCode::kUnsupported, "llama.cpp did not load: ", dlerror());
#endif
}

void* findSymbol(const std::vector<void*>& libraries, const char* name) {
  for (void* library : libraries) {
#ifdef _WIN32
    if (const FARPROC symbol = GetProcAddress(static_cast<HMODULE>(library), name))
      return reinterpret_cast<void*>(symbol);
#else
    if (void* symbol = dlsym(library, name)) return symbol;
#endif
  }
  return nullptr;
}

template <class Function>
void bind(Function& function, void* symbol, const char* name) {
  if (symbol == nullptr)
    fail(ErrorCode::kUnsupported, "pagewise needs llama.cpp ", kVersion, ", and this one has no ", name);
  function = reinterpret_cast<Function>(symbol);
}

// Errors also go to stderr, which is all that is left of them if llama.cpp goes on to abort.
void onLog(ggml_log_level level, const char* text, void* /*data*/) {
  if (level != GGML_LOG_LEVEL_ERROR) return;
  std::fputs(text, stderr);
  loggedErrors += text;
}

Api load(const std::string& folder, const std::vector<std::string>& files) {
  std::vector<void*> libraries;
  libraries.reserve(files.size());
  for (const std::string& file : files) libraries.push_back(openLibrary(concat(folder, "/", file)));

  Api found;
#define PAGEWISE_BIND(name, type) bind(found.name, findSymbol(libraries, #name), #name);
  PAGEWISE_BIND(llama_version, )
  if (std::string_view(found.llama_version()) != kVersion) {
    fail(ErrorCode::kUnsupported, "pagewise needs llama.cpp ", kVersion, ", but ", folder, " has ",
         found.llama_version());
  }
  PAGEWISE_LLAMA_FUNCTIONS(PAGEWISE_BIND)
#undef PAGEWISE_BIND

  found.llama_log_set(onLog, nullptr);
  found.ggml_backend_load_all_from_path(folder.c_str());
  ggml_backend_device* cpu = found.ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
  if (cpu == nullptr) fail(ErrorCode::kUnsupported, "llama.cpp has no kernels for this CPU in ", folder);
#ifdef PAGEWISE_X86
  // llama.cpp would give long products to a BLAS, as on a Mac, which aborts on a node that pagewise has
  // replaced.
  while (ggml_backend_device* blas = found.ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_ACCEL))
    found.ggml_backend_unload(found.ggml_backend_dev_backend_reg(blas));
#endif
  found.llama_backend_init();
  ggml_backend_reg* registry = found.ggml_backend_dev_backend_reg(cpu);
#define PAGEWISE_BIND(name, type) \
  bind(found.name, found.ggml_backend_reg_get_proc_address(registry, #name), #name);
  PAGEWISE_LLAMA_CPU_FUNCTIONS(PAGEWISE_BIND)
#undef PAGEWISE_BIND
  return found;
}

}  // namespace

void loadLibraries(const std::string& folder, const std::vector<std::string>& files) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (loadedApi.llama_version == nullptr) loadedApi = load(folder, files);
}

const Api& api() { return loadedApi; }

std::string takeErrors() {
  std::istringstream lines(std::exchange(loggedErrors, {}));
  std::string joined;
  for (std::string line; std::getline(lines, line);) joined += (joined.empty() ? "" : "; ") + line;
  return joined;
}

}  // namespace pagewise::llama
