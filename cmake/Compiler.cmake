# Flags for every file. Assertions stay on in every build: a broker that has broken an invariant
# must stop before it writes the damage to disk.
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include_directories(${PROJECT_SOURCE_DIR}/src)
add_compile_definitions(_GNU_SOURCE CONEY_VERSION="${PROJECT_VERSION}")
add_compile_options(-g -Wall -Wextra -Wshadow -fdebug-prefix-map=${PROJECT_SOURCE_DIR}=.)
add_link_options(LINKER:--as-needed)
if(CONEY_WERROR)
    add_compile_options(-Werror)
endif()

set(sanitize_asan -fsanitize=address,undefined -fno-sanitize-recover=all)
set(sanitize_tsan -fsanitize=thread)
set(sanitize_fuzz ${sanitize_asan} -fsanitize=fuzzer-no-link)

if(CONEY_SANITIZE)
    if(NOT DEFINED sanitize_${CONEY_SANITIZE})
        message(FATAL_ERROR "CONEY_SANITIZE is '${CONEY_SANITIZE}': expected asan, tsan or fuzz")
    endif()
    add_compile_options(-O1 -fno-omit-frame-pointer ${sanitize_${CONEY_SANITIZE}})
    add_link_options(${sanitize_${CONEY_SANITIZE}})
else()
    add_compile_options(-O2 -fstack-protector-strong)
    add_link_options(LINKER:-z,relro,-z,now)
    set(CMAKE_INTERPROCEDURAL_OPTIMIZATION ${CONEY_LTO})
endif()

# With paths made relative, checkouts in different places share one cache.
find_program(CCACHE ccache)
if(CCACHE)
    set(CMAKE_C_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()
