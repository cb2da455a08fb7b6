add_library(sqlite_database OBJECT connection.cpp database.cpp files.cpp reusable_statement.cpp)
target_link_libraries(sqlite_database PUBLIC sandmoat_sql Poco::DataSQLite SQLite::SQLite3)

sandmoat_add_plugin(sqlite-store store.cpp)
target_link_libraries(sqlite-store PRIVATE sqlite_database)
