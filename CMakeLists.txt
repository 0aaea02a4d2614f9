cmake_minimum_required(VERSION 3.18)
project(pagewise LANGUAGES CXX)

option(PAGEWISE_TESTS "Build the native tests, which need doctest and nlohmann-json" OFF)
option(PAGEWISE_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(PAGEWISE_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
# Most of a small file's compile time goes on the standard library's headers.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)

# A compiler that fuses multiplies and adds where it likes would give prefill and decode different bits.
add_compile_options(-ffp-contract=off -Wall -Wextra $<$<BOOL:${PAGEWISE_WERROR}>:-Werror>)
if(PAGEWISE_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

find_package(Threads REQUIRED)
include(native/cpu/targets/targets.cmake)

file(GLOB core_sources CONFIGURE_DEPENDS native/cpu/*.cpp native/attention/*.cpp native/cache/*.cpp)
add_library(pagewise_core STATIC ${target_sources} ${core_sources})
target_include_directories(pagewise_core PUBLIC native)
target_compile_definitions(pagewise_core PUBLIC ${architecture_definition})
target_link_libraries(pagewise_core PUBLIC Threads::Threads)

if(CMAKE_JS_VERSION)
  file(GLOB binding_sources CONFIGURE_DEPENDS native/binding/*.cpp)
  add_library(pagewise MODULE ${binding_sources})
  set_target_properties(pagewise PROPERTIES PREFIX "" SUFFIX ".node")
  target_include_directories(pagewise SYSTEM PRIVATE ${CMAKE_JS_INC})
  target_compile_definitions(pagewise PRIVATE NAPI_VERSION=9 NAPI_CPP_EXCEPTIONS
                                              NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS)
  target_link_libraries(pagewise PRIVATE pagewise_core)
  if(APPLE)
    target_link_options(pagewise PRIVATE -undefined dynamic_lookup)
  else()
    # Node unloads an addon with the last worker thread that used it, but the pool's threads live on.
    target_link_options(pagewise PRIVATE -Wl,-z,nodelete)
  endif()
endif()

if(PAGEWISE_TESTS)
  add_subdirectory(native/test)
endif()
