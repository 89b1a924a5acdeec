cmake_minimum_required(VERSION 3.25)
project(coney VERSION 1.1.0 LANGUAGES C)

option(CONEY_LTO "Optimise across files" ON)
option(CONEY_CONSOLE "Build the web console into the broker (needs npm)" ON)
option(CONEY_WERROR "Treat warnings as errors" ON)
set(CONEY_SANITIZE "" CACHE STRING "Empty, or one of: asan, tsan, fuzz")

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Layers.cmake)

coney_program(coney coney coney_cmd_coney coney_os)
coney_program(coneyctl ctl coney_cmd_ctl coney_os)
coney_program(coney-bench bench coney_cmd_bench coney_os)

if(EXISTS ${PROJECT_SOURCE_DIR}/ui/CMakeLists.txt)
    add_subdirectory(ui)
endif()

include(cmake/Tests.cmake)
if(NOT CONEY_SANITIZE)
    include(cmake/Package.cmake)
endif()
