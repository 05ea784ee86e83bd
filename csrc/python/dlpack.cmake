# Gives the target _native DLPack's header. torch ships it, which serves builds without a network.
# An isolated build has no torch, and takes it from apache-tvm-ffi.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "if True:
    from importlib.util import find_spec
    for spec in filter(None, map(find_spec, ['torch', 'tvm_ffi'])):
        print(*spec.submodule_search_locations, sep=';', end=';')"
  OUTPUT_VARIABLE packages)
find_path(DLPACK_INCLUDE_DIR dlpack.h HINTS ${packages} PATH_SUFFIXES include/ATen include/dlpack dlpack)
if(NOT DLPACK_INCLUDE_DIR)
  message(FATAL_ERROR "dlpack.h was not found: install torch or apache-tvm-ffi")
endif()
# Searched last, as the headers beside it have names such as Config.h.
target_compile_options(_native PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-idirafter${DLPACK_INCLUDE_DIR}>")
