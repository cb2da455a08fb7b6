# sandmoat_add_plugin(NAME SOURCE...) builds NAME.so against the SDK alone.
function(sandmoat_add_plugin name)
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE Sandmoat::sdk)
  # A symbol left undefined would otherwise fail only when the plugin is loaded.
  if(NOT SANDMOAT_SANITIZE)
    target_link_options(${name} PRIVATE -Wl,--no-undefined)
  endif()
  set_target_properties(${name} PROPERTIES PREFIX "" CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
endfunction()

# sandmoat_add_parts(NAME PARTS PART... [DEPENDS TARGET_OR_FILE...] [HELPER_DIR FOLDER])
# lists the code that the plugin NAME has outside its library. Their checksums are built into the library, so that a pin
# on the library covers them. Each part is a file or a folder beside the library, and DEPENDS names what they are made
# from. With HELPER_DIR they are in that folder now, and in `Host::helper_dir` when the plugin runs.
function(sandmoat_add_parts name)
  cmake_parse_arguments(PARSE_ARGV 1 given "" HELPER_DIR "PARTS;DEPENDS")
  if(given_HELPER_DIR)
    set(folder ${given_HELPER_DIR})
    set(place helpers)
  else()
    get_target_property(folder ${name} LIBRARY_OUTPUT_DIRECTORY)
    if(NOT folder)
      set(folder ${CMAKE_CURRENT_BINARY_DIR})
    endif()
    set(place beside)
  endif()
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${name}-parts.cpp)
  set(script ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/SandmoatParts.cmake)
  add_custom_command(OUTPUT ${source} DEPENDS ${script} ${given_DEPENDS} VERBATIM
                     COMMAND ${CMAKE_COMMAND} -DOUTPUT=${source} -DFOLDER=${folder} -DPLACE=${place}
                             "-DPARTS=${given_PARTS}" -P ${script})
  target_sources(${name} PRIVATE ${source})
  set_source_files_properties(${source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()
