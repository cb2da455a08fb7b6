# What the host shares with the guest: the frames, and reading and writing trees of files.
add_library(sandmoat_wire STATIC snapshot/checker.cpp snapshot/item.cpp
            tree/beneath.cpp tree/entry.cpp tree/overwriter.cpp tree/resolve.cpp
            tree/walker.cpp tree/writer.cpp wire/mask.cpp wire/printable.cpp)
target_include_directories(sandmoat_wire PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(sandmoat_wire PUBLIC Sandmoat::sdk)
set_target_properties(sandmoat_wire PROPERTIES SANDMOAT_STATIC ON)

# Whoever links it chooses the OpenSSL.
add_library(sandmoat_tunnels STATIC wire/tunnels.cpp)
target_link_libraries(sandmoat_tunnels PUBLIC sandmoat_wire)
set_target_properties(sandmoat_tunnels PROPERTIES SANDMOAT_STATIC ON)
