# cpack runs this on the tarball that it has made, which names the builder as the owner of each file. If root unpacked
# that, whoever has the builder's uid on that machine could replace the program.
file(GLOB components ${CPACK_TEMPORARY_DIRECTORY}/*)
foreach(component ${components})
  list(APPEND members --directory ${component} ${CPACK_PACKAGE_FILE_NAME})
endforeach()
execute_process(COMMAND tar --create --gzip --owner=root:0 --group=root:0 --file ${CPACK_PACKAGE_FILES} ${members}
                COMMAND_ERROR_IS_FATAL ANY)
