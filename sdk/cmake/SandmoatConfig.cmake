# find_package(Sandmoat) gives sandmoat_add_plugin(), and the targets Sandmoat::sdk and Sandmoat::program.
get_filename_component(_sandmoat_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." REALPATH)
if(NOT TARGET Sandmoat::sdk)
  add_library(Sandmoat::sdk STATIC IMPORTED)
  set_target_properties(Sandmoat::sdk PROPERTIES IMPORTED_LOCATION "${_sandmoat_prefix}/lib/sandmoat/libsandmoat_support.a"
                                                 INTERFACE_INCLUDE_DIRECTORIES "${_sandmoat_prefix}/include"
                                                 INTERFACE_COMPILE_FEATURES cxx_std_20)
  add_executable(Sandmoat::program IMPORTED)
  set_target_properties(Sandmoat::program PROPERTIES IMPORTED_LOCATION "${_sandmoat_prefix}/bin/sandmoat")
endif()
unset(_sandmoat_prefix)
include("${CMAKE_CURRENT_LIST_DIR}/SandmoatPlugin.cmake")
