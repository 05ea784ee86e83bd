# The real kernels, launchers and bindings, compiled for the emulator.
cmake_minimum_required(VERSION 3.20)
project(simt LANGUAGES CXX)
option(SANITIZE "Use AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

set(CMAKE_CXX_STANDARD 17)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 2.12 CONFIG REQUIRED)

set(csrc ${CMAKE_CURRENT_SOURCE_DIR}/../../csrc)
file(GLOB kernels CONFIGURE_DEPENDS ${csrc}/cuda/*.cu)
list(FILTER kernels EXCLUDE REGEX "sort\\.cu$")
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS -xc++)

pybind11_add_module(_native NO_EXTRAS ${kernels} ${csrc}/python/module.cpp backends.cpp faults.cpp
                    runtime.cpp sort.cpp)
include(${csrc}/python/dlpack.cmake)
target_include_directories(_native BEFORE PRIVATE include ${csrc})
target_compile_options(_native PRIVATE -O1 -ffp-contract=off -fno-strict-aliasing)
set_source_files_properties(${csrc}/python/module.cpp PROPERTIES COMPILE_OPTIONS -O0) # builds sooner
# Between them, the two builds cover sm_90, with vector atomics and ample shared memory, and sm_86,
# which has neither.
if(SANITIZE)
  set(checks -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  target_compile_options(_native PRIVATE ${checks} -g1 -DSIMT_ARCHITECTURE=86)
  target_link_options(_native PRIVATE ${checks})
else()
  target_compile_options(_native PRIVATE -DSIMT_ARCHITECTURE=90)
endif()
