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
