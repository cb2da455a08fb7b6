# cpack runs this on the files that it is about to pack, so that the builder's umask does not reach a package.
execute_process(COMMAND chmod -R a+rX,go-w ${CPACK_TEMPORARY_DIRECTORY} COMMAND_ERROR_IS_FATAL ANY)
