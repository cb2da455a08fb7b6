# cpack runs this on the tarball that it has made, which names the builder as the owner of each file. If root unpacked
# that, whoever has the builder's uid on that machine could replace the program.
execute_process(COMMAND tar --create --gzip --owner=root:0 --group=root:0 --file ${CPACK_PACKAGE_FILES}
                        --directory ${CPACK_TEMPORARY_DIRECTORY}/.. ${CPACK_PACKAGE_FILE_NAME}
                COMMAND_ERROR_IS_FATAL ANY)
