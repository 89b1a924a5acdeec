# The test programs. None is built by default: ask for one by name, or for unit-tests or fuzzers.
enable_testing()
pkg_check_modules(CMOCKA QUIET IMPORTED_TARGET cmocka)
set(tests ${PROJECT_SOURCE_DIR}/tests)

# The portable part of src/os, over the simulated machine in place of src/os/linux.
file(GLOB sim_os CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/os/*.c ${tests}/sim/os/*.c)
add_library(coney_sim_os OBJECT EXCLUDE_FROM_ALL ${sim_os})
target_include_directories(coney_sim_os PRIVATE ${tests})
target_link_libraries(coney_sim_os PUBLIC coney_base)

# What the unit tests and the fuzzers share. Each takes from it only what it calls.
file(GLOB rigs CONFIGURE_DEPENDS ${tests}/unit/*.c)
list(FILTER rigs EXCLUDE REGEX "/test_[^/]*$")
add_library(coney_rigs STATIC EXCLUDE_FROM_ALL ${rigs})
target_include_directories(coney_rigs PUBLIC ${tests})
target_link_libraries(coney_rigs PUBLIC coney_cmd_coney coney_cmd_bench)

# A test runs on the simulated machine, unless it is named here.
set(tests_of_the_real_machine test_config test_os_process test_os_socket test_os_tls test_tls_secret
                              test_late_http_answers fuzz_config)

function(coney_test_program name library)
    add_executable(${name} EXCLUDE_FROM_ALL ${ARGN})
    target_include_directories(${name} PRIVATE ${tests})
    if(name IN_LIST tests_of_the_real_machine)
        target_link_libraries(${name} PRIVATE ${library} coney_os)
    else()
        target_link_libraries(${name} PRIVATE ${library} coney_sim_os)
    endif()
endfunction()

add_custom_target(unit-tests)
file(GLOB unit_tests CONFIGURE_DEPENDS ${tests}/unit/test_*.c)
if(CMOCKA_FOUND)
    foreach(file IN LISTS unit_tests)
        cmake_path(GET file STEM name)
        coney_test_program(${name} coney_rigs ${file})
        target_link_libraries(${name} PRIVATE PkgConfig::CMOCKA)
        add_dependencies(unit-tests ${name})
        add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
        set_tests_properties(${name} PROPERTIES TIMEOUT 300)
    endforeach()
endif()

file(GLOB simulator CONFIGURE_DEPENDS ${tests}/sim/*.c)
coney_test_program(coney-sim coney_node ${simulator})

if(CONEY_SANITIZE STREQUAL "fuzz")
    add_custom_target(fuzzers)
    # Following coverage and comparisons costs more than the code itself, so it is left out where it
    # cannot steer an input. The sanitizers still check all of it.
    target_compile_options(coney_sim_os PRIVATE -fno-sanitize-coverage=trace-cmp)
    file(GLOB unsteered ${tests}/sim/os/*.c ${PROJECT_SOURCE_DIR}/src/base/spelling.c)
    set_source_files_properties(${unsteered} PROPERTIES COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)
    set(plumbing base/buffer base/hash base/heap base/id_map base/loop base/memory base/name_map
                 base/ring base/slice node/config node/settings)
    list(TRANSFORM plumbing REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/\\0.c")
    set_source_files_properties(${plumbing} PROPERTIES COMPILE_OPTIONS -fno-sanitize-coverage=trace-cmp)
    # ASan maps and poisons a buffer of the usual size anew for each input.
    target_compile_definitions(coney_sim_os PRIVATE SOCKET_READ_KIB=16)

    file(GLOB fuzzers CONFIGURE_DEPENDS ${tests}/fuzz/fuzz_*.c)
    foreach(file IN LISTS fuzzers)
        cmake_path(GET file STEM name)
        coney_test_program(${name} coney_rigs ${file} ${tests}/fuzz/tuning.c)
        target_link_options(${name} PRIVATE -fsanitize=fuzzer)
        add_dependencies(fuzzers ${name})
    endforeach()
endif()
