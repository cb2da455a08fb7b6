# What `cmake --install` and `cpack` make. The program finds its parts at ../lib/sandmoat, so the tree can be moved.
set(share ${PROJECT_BINARY_DIR}/share)
set(generated)
function(generate path)
  get_filename_component(folder ${share}/${path} DIRECTORY)
  add_custom_command(OUTPUT ${share}/${path} DEPENDS sandmoat COMMAND ${CMAKE_COMMAND} -E make_directory ${folder}
                     COMMAND sandmoat ${ARGN} >${share}/${path})
  set(generated ${generated} ${share}/${path} PARENT_SCOPE)
endfunction()
generate(man/man1/sandmoat.1 manual)
generate(bash-completion/completions/sandmoat completion bash)
generate(fish/vendor_completions.d/sandmoat.fish completion fish)
add_custom_target(reference ALL DEPENDS ${generated})

# The tarball has libraries in that folder. An RPATH, unlike a RUNPATH, also holds for plugins and for what they link to.
# The build tree must have the same one: CMake would otherwise reserve its place with empty entries, and those mean the
# current folder, where a sandbox's output may lie.
set_target_properties(sandmoat PROPERTIES INSTALL_RPATH $ORIGIN/../lib/sandmoat/bundled BUILD_WITH_INSTALL_RPATH ON)
set_property(TARGET sandmoat APPEND PROPERTY LINK_OPTIONS -Wl,--disable-new-dtags)
install(TARGETS sandmoat DESTINATION bin)
# The agents and agent-browser, which the scripts put there, are other projects' programs.
install(DIRECTORY ${PROJECT_BINARY_DIR}/lib/ DESTINATION lib USE_SOURCE_PERMISSIONS
        REGEX "/lib/sandmoat/(opencode|agents|agent-browser)(\\.version)?$" EXCLUDE)
install(DIRECTORY ${share}/ DESTINATION share)
install(DIRECTORY ../sdk/include/sandmoat ../sdk/support/sandmoat DESTINATION include)
install(DIRECTORY ../docs ../conf DESTINATION share/doc/sandmoat)
install(FILES ../CHANGELOG.md ../README.md ../LICENSE DESTINATION share/doc/sandmoat)

# Only the .deb has the first, since it names /usr, and only the tarball has the second.
install(FILES debian/sandmoat.service DESTINATION /lib/systemd/system COMPONENT system EXCLUDE_FROM_ALL)
install(CODE "set(build [[${PROJECT_BINARY_DIR}]])" SCRIPT bundle-libraries.cmake COMPONENT bundled EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_SOURCE_DIR}/generators.cmake)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_SOURCE_DIR}/open-modes.cmake)
set(CPACK_PACKAGE_FILE_NAME sandmoat-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_ARCHIVE_COMPONENT_INSTALL ON)
set(CPACK_PACKAGE_CONTACT "The sandmoat project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "throwaway sandboxes for the code that AI agents write")
set(CPACK_PACKAGE_DESCRIPTION "Each run gets hard limits, an identity and one guarded door to the outside.")
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "bubblewrap (>= 0.8), ca-certificates, passwd, uidmap")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "buildah, e2fsprogs, git, rclone, skopeo, umoci")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "chromium, cmake, g++, nlohmann-json3-dev, ripgrep, sqlite3")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
foreach(script postinst prerm postrm)
  list(APPEND CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_SOURCE_DIR}/debian/${script})
endforeach()
set(CPACK_OUTPUT_CONFIG_FILE ${PROJECT_BINARY_DIR}/CPackConfig.cmake)
include(CPack)
