# Built as a backend is.
foreach(example IN ITEMS pack_operands stream_layers)
  add_executable(${example} ${example}.cpp)
  set_target_properties(${example} PROPERTIES CXX_STANDARD 17)
  target_compile_options(${example} PRIVATE -fno-exceptions -fno-rtti)
  target_link_libraries(${example} PRIVATE weightlift::core)
endforeach()
