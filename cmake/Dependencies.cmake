# The libraries, as one target. A program ends up needing only those it calls.
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(SYSTEM REQUIRED QUIET IMPORTED_TARGET
    libuv openssl libmicrohttpd libcurl jansson libisal libpcre2-8 smartcols)

# scripts/fetch-libraft unpacks it here when the system's is too old.
set(fetched_raft ${PROJECT_SOURCE_DIR}/build/libraft/usr)
find_path(RAFT_INCLUDE_DIR raft.h HINTS ${fetched_raft}/include REQUIRED)
find_library(RAFT_LIBRARY libraft.a HINTS ${fetched_raft}/lib/${CMAKE_LIBRARY_ARCHITECTURE} REQUIRED)
file(STRINGS ${RAFT_INCLUDE_DIR}/raft.h raft_step REGEX "raft_step\\(")
if(NOT raft_step)
    message(FATAL_ERROR "${RAFT_INCLUDE_DIR}/raft.h has no raft_step. Coney needs libraft 0.22.1 "
                        "or later, because 0.15 loses committed entries: run scripts/fetch-libraft")
endif()

add_library(dependencies INTERFACE)
target_include_directories(dependencies SYSTEM INTERFACE ${RAFT_INCLUDE_DIR})
target_compile_definitions(dependencies INTERFACE PCRE2_CODE_UNIT_WIDTH=8)
target_link_libraries(dependencies INTERFACE ${RAFT_LIBRARY} PkgConfig::SYSTEM Threads::Threads m)
