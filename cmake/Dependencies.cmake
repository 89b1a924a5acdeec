# The libraries, as one target. A program ends up needing only those it calls.
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
# From Debian 12's versions on. `make debian13` runs the tests on the newest that are known to work.
pkg_check_modules(SYSTEM REQUIRED QUIET IMPORTED_TARGET
    libuv>=1.44 openssl>=3.0 libmicrohttpd>=0.9.75 libcurl>=7.88 jansson>=2.14 libisal>=2.30
    libpcre2-8>=10.42 smartcols>=2.38)
if(SYSTEM_libmicrohttpd_VERSION VERSION_GREATER_EQUAL 1.1)
    message(FATAL_ERROR "Coney works with libmicrohttpd 0.9.75 to 1.0.x, whose callbacks it has been "
                        "tested with, and this is ${SYSTEM_libmicrohttpd_VERSION}")
endif()

# These have no file for pkg-config.
find_library(HTTP_PARSER_LIBRARY http_parser REQUIRED)
find_library(WSLAY_LIBRARY wslay REQUIRED)

# These are loaded when a setting asks for them. libldap's file has another name in each version.
pkg_check_modules(LOGINS REQUIRED QUIET jose>=11 ldap>=2.5)
find_library(LDAP_LIBRARY ldap REQUIRED)
file(REAL_PATH ${LDAP_LIBRARY} ldap_path)
string(REGEX MATCH "[^/]*\\.so\\.[0-9]+" ldap_file ${ldap_path})
set_source_files_properties(${PROJECT_SOURCE_DIR}/src/os/ldap_link.c PROPERTIES
    COMPILE_DEFINITIONS LDAP_LIBRARY_FILE="${ldap_file}")

include(${CMAKE_CURRENT_LIST_DIR}/Libraft.cmake)

add_library(dependencies INTERFACE)
target_include_directories(dependencies SYSTEM INTERFACE ${RAFT_INCLUDE_DIR})
target_compile_definitions(dependencies INTERFACE PCRE2_CODE_UNIT_WIDTH=8)
target_link_libraries(dependencies INTERFACE ${RAFT_LIBRARY} ${HTTP_PARSER_LIBRARY} ${WSLAY_LIBRARY}
    PkgConfig::SYSTEM Threads::Threads m)
