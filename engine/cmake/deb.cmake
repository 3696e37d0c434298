set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "weightlift")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
  "Libraries, headers and a command that read weight files with direct I/O, through io_uring or a pool of threads.")
# For linking the static libraries.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "liburing-dev, libsimdjson-dev, libssl-dev")
include(CPack)
