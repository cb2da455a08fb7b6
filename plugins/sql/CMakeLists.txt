# The SQL that both stores share, and their connections through Poco::Data.
add_library(sandmoat_sql STATIC cursor_store.cpp epoch_store.cpp events.cpp kept_store.cpp migrations.cpp poco_connection.cpp
                                project_store.cpp run_store.cpp sql.cpp store.cpp)
sandmoat_optimise_at(-O1 sandmoat_sql)
target_include_directories(sandmoat_sql PUBLIC ${PROJECT_SOURCE_DIR}/plugins)
target_link_libraries(sandmoat_sql PUBLIC Sandmoat::sdk Poco::Data)
