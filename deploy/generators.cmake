# cpack reads this once for each kind of package that it makes.
if(CPACK_GENERATOR STREQUAL "DEB")
  set(CPACK_COMPONENTS_ALL Unspecified system)
else()
  set(CPACK_COMPONENTS_ALL Unspecified bundled)
  set(CPACK_COMPONENT_INCLUDE_TOPLEVEL_DIRECTORY ON)
  set(CPACK_POST_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/give-to-root.cmake)
endif()
