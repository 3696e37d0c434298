# Makes weightlift::executorch_runtime, if ExecuTorch is in this build or can be found. Its source tree, its wheel, and
# its wheel under a CMake before 3.28 each offer the runtime in another way.
if(TARGET weightlift::executorch_runtime)
  return()
endif()
if(NOT TARGET executorch_core AND NOT TARGET executorch::runtime)
  find_package(executorch CONFIG QUIET)
endif()

if(TARGET executorch::runtime)
  add_library(weightlift::executorch_runtime INTERFACE IMPORTED GLOBAL)
  target_link_libraries(weightlift::executorch_runtime INTERFACE executorch::runtime)
elseif(TARGET executorch_core)
  add_library(weightlift::executorch_runtime INTERFACE IMPORTED GLOBAL)
  target_link_libraries(weightlift::executorch_runtime INTERFACE executorch_core)
elseif(EXECUTORCH_RUNTIME_LIBRARY_DIR)
  add_library(weightlift::executorch_runtime SHARED IMPORTED GLOBAL)
  set_target_properties(weightlift::executorch_runtime PROPERTIES
    IMPORTED_LOCATION "${EXECUTORCH_RUNTIME_LIBRARY_DIR}/libexecutorch.so"
    INTERFACE_INCLUDE_DIRECTORIES "${EXECUTORCH_INCLUDE_DIRS}"
    INTERFACE_COMPILE_DEFINITIONS "${EXECUTORCH_COMPILE_DEFINITIONS}")
endif()
