set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_library(pagewise_test_support STATIC support/reference.cpp support/rig.cpp support/tensors.cpp)
target_link_libraries(pagewise_test_support PUBLIC pagewise_core)

add_subdirectory(cuda)
if(PAGEWISE_TESTS STREQUAL cuda)
  return()
endif()

# Both libraries are headers only. Linking them into a folder of their own lets a cross compiler use the
# host's copies without seeing the rest of its headers.
find_path(DOCTEST_FOLDER doctest.h PATH_SUFFIXES doctest HINTS /usr/include NO_CMAKE_FIND_ROOT_PATH REQUIRED)
find_path(JSON_FOLDER json.hpp PATH_SUFFIXES nlohmann HINTS /usr/include NO_CMAKE_FIND_ROOT_PATH REQUIRED)
set(libraries ${CMAKE_CURRENT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${libraries})
file(CREATE_LINK ${DOCTEST_FOLDER} ${libraries}/doctest SYMBOLIC)
file(CREATE_LINK ${JSON_FOLDER} ${libraries}/nlohmann SYMBOLIC)

add_library(pagewise_doctest OBJECT main.cpp)
target_include_directories(pagewise_doctest SYSTEM PUBLIC ${libraries})
target_compile_definitions(pagewise_doctest PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS
                           PRIVATE PAGEWISE_FIXTURES="${PROJECT_SOURCE_DIR}/test/fixtures/cases")
# Optimising assertions takes longer than running them.
target_compile_options(pagewise_doctest PUBLIC -O0)
target_link_libraries(pagewise_doctest PUBLIC pagewise_test_support)

add_library(pagewise_history STATIC cache/history.cpp support/failing_new.cpp)
target_link_libraries(pagewise_history PUBLIC pagewise_core)
target_compile_options(pagewise_history PRIVATE -O0)

file(GLOB test_sources CONFIGURE_DEPENDS attention/*_test.cpp cache/*_test.cpp cpu/*_test.cpp)
add_executable(pagewise_tests support/cases.cpp support/checks.cpp support/weight_types.cpp ${test_sources})
target_link_libraries(pagewise_tests PRIVATE pagewise_doctest pagewise_history pagewise_driver)

add_executable(pagewise_thread_tests EXCLUDE_FROM_ALL cpu/borrowed_threads_test.cpp cpu/thread_pool_test.cpp
                                                      cache/concurrency_test.cpp cache/many_threads_test.cpp)
target_link_libraries(pagewise_thread_tests PRIVATE pagewise_doctest pagewise_driver)
# So little runs outside the kernels that optimising it takes longer than it saves.
if(PAGEWISE_SANITIZE STREQUAL thread)
  target_compile_options(pagewise_core PRIVATE -O0)
endif()

if(PAGEWISE_SANITIZE MATCHES fuzzer)
  foreach(name history chunks)
    add_executable(pagewise_fuzz_${name} fuzz/${name}.cpp)
    target_link_libraries(pagewise_fuzz_${name} PRIVATE pagewise_history pagewise_driver -fsanitize=fuzzer)
  endforeach()
endif()
