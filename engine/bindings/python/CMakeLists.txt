if(NOT TARGET weightlift::checkpoint)
  message(FATAL_ERROR "The Python package needs simdjson to build: install it (libsimdjson-dev)")
endif()
if(NOT WEIGHTLIFT_HAS_URING)
  message(WARNING "The Python package will have no io_uring: for that, install liburing-dev and pkg-config")
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NB_SUPPRESS_WARNINGS
  native/module.cpp native/interpreter.cpp native/memory.cpp native/checkpoint.cpp native/loads.cpp)
target_link_libraries(_native PRIVATE weightlift::checkpoint)
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
if(TARGET weightlift::cuda)
  target_link_libraries(_native PRIVATE weightlift::cuda)
  target_compile_definitions(_native PRIVATE WEIGHTLIFT_HAS_CUDA)
endif()

# The wheel needs none of the libraries that built it. liburing goes inside the module. simdjson is often only shared,
# and then lies beside the module.
if(WEIGHTLIFT_HAS_URING AND NOT WEIGHTLIFT_LIBURING_ARCHIVE)
  message(WARNING "liburing.a wasn't found, so this wheel will need liburing wherever it is installed")
endif()
find_package(simdjson REQUIRED)
get_target_property(simdjson_kind simdjson::simdjson TYPE)
if(simdjson_kind STREQUAL SHARED_LIBRARY)
  install(FILES $<TARGET_FILE:simdjson::simdjson> DESTINATION weightlift
    RENAME $<TARGET_SONAME_FILE_NAME:simdjson::simdjson>)
endif()
# As an RPATH. A RUNPATH would hide conda's C++ runtime, and PyTorch would then fail on the system's older one.
target_link_options(_native PRIVATE LINKER:--disable-new-dtags)
set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN)
install(TARGETS _native LIBRARY DESTINATION weightlift)
