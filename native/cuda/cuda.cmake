# Defines pagewise_driver, the implementation of driver.h that programs link beside the core.

if(NOT PAGEWISE_CUDA)
  add_library(pagewise_driver OBJECT ${CMAKE_CURRENT_LIST_DIR}/no_driver.cpp)
else()
  if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    # Later GPUs compile the PTX of the second when they load it.
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
  endif()
  set(CMAKE_CUDA_STANDARD 17)
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED)
  add_library(pagewise_driver OBJECT ${CMAKE_CURRENT_LIST_DIR}/driver.cu)
  set_target_properties(pagewise_driver PROPERTIES CUDA_VISIBILITY_PRESET hidden UNITY_BUILD OFF)
  # No fusing, for the reason that the CPU's kernels have none.
  target_compile_options(pagewise_driver PRIVATE --fmad=false --expt-relaxed-constexpr --threads=0
                         -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
  target_link_libraries(pagewise_driver PUBLIC CUDA::cudart_static)
endif()
target_include_directories(pagewise_driver PRIVATE ${PROJECT_SOURCE_DIR}/native)
