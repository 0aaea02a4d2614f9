# Each instruction set is one translation unit with its own flags. Sets target_sources and
# architecture_definition.

set(PAGEWISE_IDLE_TARGETS "" CACHE STRING "Targets that a test build will not run, and so need not optimise")

function(add_target name)
  set(source ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${name}.cpp)
  set(flags ${ARGN})
  if(name IN_LIST PAGEWISE_IDLE_TARGETS)
    list(APPEND flags -O0 -fno-sanitize=all)
  elseif(PAGEWISE_SANITIZE)
    # Instrumenting unrolled kernels takes many minutes, and so do the checks on every pointer that
    # AddressSanitizer largely repeats.
    list(APPEND flags -DPAGEWISE_PLAIN_LOOPS=
         -fno-sanitize=null,alignment,pointer-overflow,object-size,nonnull-attribute)
    if(PAGEWISE_SANITIZE MATCHES fuzzer)
      list(APPEND flags -fno-sanitize=fuzzer-no-link -fno-sanitize-address-use-after-scope)
    endif()
  elseif(NOT name STREQUAL portable)
    list(APPEND flags -O3)
  endif()
  list(TRANSFORM flags PREPEND "${as_clang}")
  set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS "${flags}" SKIP_UNITY_BUILD_INCLUSION ON)
  set(target_sources ${target_sources} ${source} PARENT_SCOPE)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(architecture_definition PAGEWISE_X86)
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  # GCC 12 warns about the undefined vectors in its own AVX-512 headers.
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    list(APPEND avx512 -Wno-uninitialized -Wno-maybe-uninitialized)
  endif()
  add_target(avx512 ${avx512})
  add_target(avx2 ${avx2})
  add_target(avx512vnni ${avx512} -mavx512vnni)
  add_target(avxvnni ${avx2} -mavxvnni)
  add_target(avx512bf16 ${avx512} -mavx512bf16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
  set(architecture_definition PAGEWISE_ARM)
  add_target(neon)
  set(PAGEWISE_DOTPROD_FLAG -march=armv8.2-a+dotprod CACHE STRING "The option that enables SDOT")
  add_target(neondot ${PAGEWISE_DOTPROD_FLAG})
endif()
add_target(portable)
