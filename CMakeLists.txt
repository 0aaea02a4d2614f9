cmake_minimum_required(VERSION 3.19)
project(pagewise LANGUAGES CXX)

option(PAGEWISE_CUDA "Build the CUDA back end, which needs nvcc" OFF)
option(PAGEWISE_WERROR "Treat warnings as errors" OFF)
set(PAGEWISE_TESTS OFF CACHE STRING "ON for the native tests, which need doctest and nlohmann-json; cuda for those alone")
set(PAGEWISE_SANITIZE "" CACHE STRING "What -fsanitize= is given")
set(PAGEWISE_KERNEL_OBJECTS "" CACHE STRING "pagewise_kernels, as another build has compiled it")

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "pagewise needs GCC or Clang. In Visual Studio, install the C++ Clang tools.")
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
# Most of a small file's compile time goes on the standard library's headers.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 16)

# clang-cl takes Clang's own options after this prefix.
if(MSVC)
  set(as_clang /clang:)
endif()
# A compiler that fuses multiplies and adds where it likes would give prefill and decode different bits.
set(options -ffp-contract=off -Wall -Wextra)
list(TRANSFORM options PREPEND "${as_clang}")
if(PAGEWISE_WERROR)
  list(APPEND options -Werror)
endif()
if(PAGEWISE_SANITIZE)
  list(APPEND options -O1 -g1 -fsanitize=${PAGEWISE_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${PAGEWISE_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${options}>")
if(WIN32)
  add_compile_definitions(NOMINMAX WIN32_LEAN_AND_MEAN)
endif()

find_package(Threads REQUIRED)
include(native/cpu/targets/targets.cmake)
include(native/cuda/cuda.cmake)

if(PAGEWISE_KERNEL_OBJECTS)
  set(kernels ${PAGEWISE_KERNEL_OBJECTS})
else()
  add_library(pagewise_kernels OBJECT ${target_sources})
  target_include_directories(pagewise_kernels PRIVATE native)
  set(kernels $<TARGET_OBJECTS:pagewise_kernels>)
endif()

file(GLOB core_sources CONFIGURE_DEPENDS native/cpu/*.cpp native/attention/*.cpp native/cpu/backend/*.cpp
     native/cuda/backend/*.cpp native/backends/*.cpp native/cache/*.cpp native/cache/eviction/*.cpp)
add_library(pagewise_core STATIC ${kernels} ${core_sources} native/cuda/queue.cpp)
target_include_directories(pagewise_core PUBLIC native)
target_compile_definitions(pagewise_core PUBLIC ${architecture_definition})
target_link_libraries(pagewise_core PUBLIC Threads::Threads)

# cmake-js sets these variables.
if(CMAKE_JS_INC)
  file(GLOB binding_sources CONFIGURE_DEPENDS native/binding/*.cpp)
  # llama.cpp itself is loaded at run time.
  file(GLOB llama_sources CONFIGURE_DEPENDS native/llama/*.cpp)
  add_library(pagewise_llama STATIC ${llama_sources})
  target_link_libraries(pagewise_llama PUBLIC pagewise_core ${CMAKE_DL_LIBS})

  file(GLOB sampling_sources CONFIGURE_DEPENDS native/sampling/*.cpp)
  add_library(pagewise_sampling STATIC ${sampling_sources})
  target_link_libraries(pagewise_sampling PUBLIC pagewise_core)

  add_library(pagewise MODULE ${binding_sources} ${CMAKE_JS_SRC})
  set_target_properties(pagewise PROPERTIES PREFIX "" SUFFIX ".node")
  target_include_directories(pagewise SYSTEM PRIVATE ${CMAKE_JS_INC})
  target_compile_definitions(pagewise PRIVATE NAPI_VERSION=9 NAPI_CPP_EXCEPTIONS
                                              NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS)
  target_link_libraries(pagewise PRIVATE pagewise_llama pagewise_sampling pagewise_core pagewise_driver
                                         ${CMAKE_JS_LIB} ${CMAKE_DL_LIBS})
  if(APPLE)
    target_link_options(pagewise PRIVATE -undefined dynamic_lookup)
  elseif(MSVC)
    execute_process(COMMAND ${CMAKE_AR} /def:${CMAKE_JS_NODELIB_DEF} /out:${CMAKE_JS_NODELIB_TARGET}
                            ${CMAKE_STATIC_LINKER_FLAGS} COMMAND_ERROR_IS_FATAL ANY)
    target_link_options(pagewise PRIVATE /DELAYLOAD:NODE.EXE)
    target_link_libraries(pagewise PRIVATE delayimp)
  elseif(NOT WIN32)
    # A prebuilt addon has a C++ library of its own, which must not mix with Node's.
    target_link_options(pagewise PRIVATE -Wl,--version-script=${PROJECT_SOURCE_DIR}/native/binding/exports.map)
  endif()
endif()

if(PAGEWISE_TESTS)
  add_subdirectory(native/test)
endif()
