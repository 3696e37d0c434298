# Stops a build of the Python package that lacks anything, with one line that names all of it. pip shows nothing of a
# build that succeeds, so a package that went without io_uring or its command would do so in silence.

set(lacking "")
# Notes `package`, by its name in Debian and Ubuntu, unless `header` is found.
macro(weightlift_need package header)
  find_path(WEIGHTLIFT_HEADER_OF_${package} ${header} PATH_SUFFIXES utf8cpp)
  if(NOT WEIGHTLIFT_HEADER_OF_${package})
    list(APPEND lacking ${package})
  endif()
endmacro()

find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
if(NOT Python_Development.Module_FOUND)
  list(APPEND lacking python3-dev)
endif()
weightlift_need(libfmt-dev fmt/compile.h)
weightlift_need(libsimdjson-dev simdjson.h)
if(WEIGHTLIFT_URING)
  weightlift_need(liburing-dev liburing.h)
  find_package(PkgConfig QUIET)
  if(NOT PkgConfig_FOUND)
    list(APPEND lacking pkg-config)
  endif()
endif()
if(WEIGHTLIFT_BUILD_TOOLS)
  weightlift_need(libcli11-dev CLI/CLI.hpp)
  weightlift_need(nlohmann-json3-dev nlohmann/json.hpp)
  weightlift_need(libutfcpp-dev utf8.h)
  weightlift_need(libxxhash-dev xxhash.h)
  weightlift_need(libssl-dev openssl/evp.h)
endif()

if(lacking)
  list(JOIN lacking " " lacking)
  # CMake wraps a message unless it starts with a space.
  message(FATAL_ERROR " weightlift needs these to build, as Debian and Ubuntu name them: apt install ${lacking}")
endif()

# The wheel needs none of the libraries that built it, so the command carries OpenSSL's hash where it can.
if(SKBUILD)
  find_library(WEIGHTLIFT_CRYPTO_ARCHIVE libcrypto.a)
  if(WEIGHTLIFT_CRYPTO_ARCHIVE)
    set(OPENSSL_USE_STATIC_LIBS ON)
  endif()
endif()
