# The installed package. Every path in it is relative, so that it can be moved.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(WEIGHTLIFT_CONFIG_DIR ${CMAKE_INSTALL_LIBDIR}/cmake/weightlift)

# The end of weightlift_add_library, whose variables it reads.
macro(weightlift_install_library)
  # One export for each library, so that a user needs the dependencies of only those that are asked for.
  foreach(kind IN LISTS kinds)
    install(TARGETS ${${kind}} EXPORT weightlift-${name}-${kind} INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
    install(EXPORT weightlift-${name}-${kind} NAMESPACE weightlift:: DESTINATION ${WEIGHTLIFT_CONFIG_DIR}/${name}/${kind}
      FILE targets.cmake)
  endforeach()
  list(TRANSFORM arg_HEADERS PREPEND ${PROJECT_SOURCE_DIR}/include/weightlift/)
  install(FILES ${arg_HEADERS} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/weightlift)

  set(uses ${arg_PUBLIC_USES} ${arg_PRIVATE_USES})
  set_property(GLOBAL APPEND PROPERTY weightlift_components ${name})
  set_property(GLOBAL APPEND_STRING PROPERTY weightlift_uses "set(_weightlift_${name}_uses ${uses})\n")

  foreach(scope IN ITEMS PUBLIC PRIVATE)
    set(pc_${scope} "")
    foreach(used IN LISTS arg_${scope}_USES)
      weightlift_file_name(${used} used_name)
      string(APPEND pc_${scope} " ${used_name} = ${PROJECT_VERSION}")
    endforeach()
  endforeach()
  list(JOIN arg_PC_LIBS " " pc_libs)
  file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(${PROJECT_SOURCE_DIR}/engine/cmake/library.pc.in ${file_name}.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${file_name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endmacro()

# After the last library.
function(weightlift_install_package)
  set(here ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  get_property(components GLOBAL PROPERTY weightlift_components)
  get_property(uses GLOBAL PROPERTY weightlift_uses)
  configure_file(${here}/weightlift-config.cmake.in weightlift-config.cmake @ONLY)
  write_basic_package_version_file(weightlift-config-version.cmake COMPATIBILITY AnyNewerVersion)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/weightlift-config.cmake
    ${CMAKE_CURRENT_BINARY_DIR}/weightlift-config-version.cmake ${here}/find-executorch.cmake
    ${here}/find-llama-cpp.cmake
    DESTINATION ${WEIGHTLIFT_CONFIG_DIR})
  install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC)
endfunction()
