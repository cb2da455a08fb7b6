# find_package(Sandmoat) gives sandmoat_add_plugin(), sandmoat_add_parts(), and the targets Sandmoat::sdk and
# Sandmoat::program.
get_filename_component(_sandmoat_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." REALPATH)
if(NOT TARGET Sandmoat::sdk)
  add_library(Sandmoat::sdk STATIC IMPORTED)
  set_target_properties(Sandmoat::sdk PROPERTIES IMPORTED_LOCATION "${_sandmoat_prefix}/lib/sandmoat/libsandmoat_support.a"
                                                 INTERFACE_INCLUDE_DIRECTORIES "${_sandmoat_prefix}/include"
                                                 INTERFACE_COMPILE_FEATURES cxx_std_20)
  # An upgrade can install headers with older times than a plugin's objects. This makes it compile again all the same.
  file(SHA256 "${_sandmoat_prefix}/lib/sandmoat/libsandmoat_support.a" _sandmoat_build)
  set_property(TARGET Sandmoat::sdk PROPERTY INTERFACE_COMPILE_DEFINITIONS SANDMOAT_SDK_BUILD=${_sandmoat_build})
  # digest.hpp and time.hpp need two libraries that sandmoat itself runs on, but not their headers. A plugin that calls
  # neither does not depend on them.
  set_property(TARGET Sandmoat::sdk PROPERTY INTERFACE_LINK_OPTIONS -Wl,--as-needed -Wl,--gc-sections)
  foreach(_sandmoat_library @runtime_libraries@)
    find_library(SANDMOAT_${_sandmoat_library} ${_sandmoat_library} HINTS "${_sandmoat_prefix}/lib/sandmoat/bundled")
    if(SANDMOAT_${_sandmoat_library})
      set_property(TARGET Sandmoat::sdk APPEND PROPERTY INTERFACE_LINK_LIBRARIES "${SANDMOAT_${_sandmoat_library}}")
    endif()
  endforeach()
  add_executable(Sandmoat::program IMPORTED)
  set_target_properties(Sandmoat::program PROPERTIES IMPORTED_LOCATION "${_sandmoat_prefix}/bin/sandmoat")
endif()
unset(_sandmoat_build)
unset(_sandmoat_prefix)
include("${CMAKE_CURRENT_LIST_DIR}/SandmoatPlugin.cmake")
