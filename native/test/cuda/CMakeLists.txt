# The same tests run on the emulator and, with PAGEWISE_CUDA, on a GPU.
file(GLOB shared_sources CONFIGURE_DEPENDS *.cpp)
add_library(pagewise_gpu_checks OBJECT EXCLUDE_FROM_ALL ${shared_sources})
target_compile_options(pagewise_gpu_checks PRIVATE -O0)
target_link_libraries(pagewise_gpu_checks PUBLIC pagewise_test_support)

if(PAGEWISE_CUDA)
  add_executable(pagewise_gpu_tests)
  target_link_libraries(pagewise_gpu_tests PRIVATE pagewise_gpu_checks pagewise_driver)
  add_executable(pagewise_gpu_bench ${PROJECT_SOURCE_DIR}/bench/cuda/time_kernels.cpp)
  target_link_libraries(pagewise_gpu_bench PRIVATE pagewise_test_support pagewise_driver)
endif()

file(GLOB emulator_sources CONFIGURE_DEPENDS emulator/*.cpp)
add_executable(pagewise_emulated_tests EXCLUDE_FROM_ALL ${emulator_sources})
set_target_properties(pagewise_emulated_tests PROPERTIES UNITY_BUILD OFF)
target_compile_options(pagewise_emulated_tests PRIVATE -fno-strict-aliasing)
set_source_files_properties(emulator/faults_test.cpp PROPERTIES COMPILE_OPTIONS -O0)
# These two take nearly all the time. Their reads and writes of a kernel's memory are memcpy, which is checked.
set_source_files_properties(emulator/fibers.cpp emulator/warp_operations.cpp PROPERTIES COMPILE_OPTIONS
                            "-O2;-fno-sanitize=all;-fno-builtin-memcpy;-fno-builtin-memset")
target_link_libraries(pagewise_emulated_tests PRIVATE pagewise_gpu_checks)
