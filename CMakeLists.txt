# Builds the extension module. setup.py drives this, and sets CMAKE_CUDA_COMPILER if it finds one.
cmake_minimum_required(VERSION 3.20)
project(poptimal LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 2.12 CONFIG REQUIRED)
find_package(OpenMP COMPONENTS CXX)

include_directories(csrc)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-fno-math-errno;-fno-strict-aliasing>")

pybind11_add_module(_native NO_EXTRAS csrc/python/module.cpp csrc/backends.cpp)
include(csrc/python/dlpack.cmake)

# One copy of the CPU back end for each instruction set. The baseline comes first: of the standard
# library's inline functions the linker keeps the first copy, which must run on any processor.
file(GLOB cpu_sources CONFIGURE_DEPENDS csrc/cpu/*.cpp)
set_source_files_properties(csrc/cpu/project.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
function(add_cpu_backend name)
  add_library(cpu_${name} OBJECT ${cpu_sources})
  target_compile_definitions(cpu_${name} PRIVATE POPTIMAL_ISA=${name})
  target_compile_options(cpu_${name} PRIVATE -ffp-contract=fast ${ARGN})
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # GCC cannot follow run-time SH degrees and masks, and says so at length.
    target_compile_options(cpu_${name} PRIVATE -Wno-maybe-uninitialized -Wno-uninitialized -Wno-psabi)
  endif()
  if(OpenMP_CXX_FOUND)
    target_link_libraries(cpu_${name} PRIVATE OpenMP::OpenMP_CXX)
  endif()
  target_link_libraries(_native PRIVATE cpu_${name})
endfunction()
add_cpu_backend(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mbmi -mbmi2 -mpopcnt -mtune=haswell)
  add_cpu_backend(avx2 ${avx2})
  add_cpu_backend(avx512 ${avx2} -mavx512f -mavx512dq -mavx512vl -mavx512bw)
endif()
if(OpenMP_CXX_FOUND)
  target_link_libraries(_native PRIVATE OpenMP::OpenMP_CXX)
endif()

if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  file(GLOB cuda_sources CONFIGURE_DEPENDS csrc/cuda/*.cu)
  target_sources(_native PRIVATE ${cuda_sources})
  set_target_properties(_native PROPERTIES CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Static)
  target_compile_options(_native PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:-Xfatbin=-compress-all>")
  set_source_files_properties(csrc/cuda/project.cu PROPERTIES COMPILE_OPTIONS --fmad=false)
  # Without denormals, exp2 and the reciprocal are one instruction each.
  set_source_files_properties(csrc/cuda/moments.cu csrc/cuda/render.cu csrc/cuda/variance.cu
                              csrc/cuda/pose.cu
                              PROPERTIES COMPILE_OPTIONS --ftz=true)
  set_source_files_properties(csrc/cuda/accumulate.cu csrc/cuda/score.cu csrc/cuda/bin.cu
                              PROPERTIES COMPILE_OPTIONS "--ftz=true;--prec-div=false;--prec-sqrt=false")
  # The static CUDA runtime must neither stand in for torch's nor be replaced by it.
  target_link_options(_native PRIVATE "LINKER:--exclude-libs,ALL")
  string(REPLACE ";" " " architectures "${CMAKE_CUDA_ARCHITECTURES}")
  set_source_files_properties(csrc/backends.cpp PROPERTIES COMPILE_DEFINITIONS
    "POPTIMAL_CUDA_BUILD=\"${CMAKE_CUDA_COMPILER_VERSION} ${architectures}\"")
endif()
