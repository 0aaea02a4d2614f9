#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

#include "binding/addon.h"

namespace pagewise::binding {

void stayLoaded() {
  static const char inside = 0;
#ifdef _WIN32
  HMODULE module = nullptr;
  GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN, &inside,
                     &module);
#else
  Dl_info module{};
  if (dladdr(&inside, &module) != 0) dlopen(module.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
#endif
}

}  // namespace pagewise::binding
