# Both libraries are headers only. Linking them into a folder of their own lets a cross compiler use the
# host's copies without seeing the rest of its headers.
find_path(DOCTEST_FOLDER doctest.h PATH_SUFFIXES doctest HINTS /usr/include NO_CMAKE_FIND_ROOT_PATH REQUIRED)
find_path(JSON_FOLDER json.hpp PATH_SUFFIXES nlohmann HINTS /usr/include NO_CMAKE_FIND_ROOT_PATH REQUIRED)
set(libraries ${CMAKE_CURRENT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${libraries})
file(CREATE_LINK ${DOCTEST_FOLDER} ${libraries}/doctest SYMBOLIC)
file(CREATE_LINK ${JSON_FOLDER} ${libraries}/nlohmann SYMBOLIC)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(pagewise_tests ${test_sources})
set_target_properties(pagewise_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_include_directories(pagewise_tests SYSTEM PRIVATE ${libraries})
target_compile_definitions(pagewise_tests PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
target_link_libraries(pagewise_tests PRIVATE pagewise_core)

# Optimising assertions takes longer than running them. Only the loops over whole tensors need it.
target_compile_options(pagewise_tests PRIVATE -O0)
set_source_files_properties(support/reference.cpp support/tensors.cpp PROPERTIES COMPILE_OPTIONS -O2)
set_source_files_properties(main.cpp PROPERTIES COMPILE_DEFINITIONS
                            PAGEWISE_FIXTURES="${PROJECT_SOURCE_DIR}/test/fixtures/cases")
