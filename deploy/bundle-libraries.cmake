# Run while the tarball is installed. It copies in the libraries that another distribution may lack, or have in another
# version, each with its copyright notice. The system's own are used for the C and C++ runtimes, which are backward
# compatible, and for OpenSSL, which must get the system's security updates and know its CAs.
set(prefix $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX})
file(GLOB modules ${build}/lib/sandmoat/*.so ${build}/lib/sandmoat/plugins/*.so)
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${build}/bin/sandmoat MODULES ${modules} RESOLVED_DEPENDENCIES_VAR libraries
     PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|pthread|resolv|rt|gcc_s|stdc\\+\\+|ssl|crypto|z|zstd)\\.so")

set(notices ${prefix}/share/doc/sandmoat/bundled)
file(MAKE_DIRECTORY ${prefix}/lib/sandmoat/bundled ${notices})
foreach(library ${libraries})
  get_filename_component(name ${library} NAME)
  file(COPY_FILE ${library} ${prefix}/lib/sandmoat/bundled/${name})
  execute_process(COMMAND dpkg-query --search */${name} OUTPUT_VARIABLE owner COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCH "^[^:]+" package "${owner}")
  file(COPY_FILE /usr/share/doc/${package}/copyright ${notices}/${package}.copyright)
endforeach()
