# Defines console_assets, which src/admin/http/console.c serves.
if(CONEY_CONSOLE)
    set(assets ${CMAKE_CURRENT_BINARY_DIR}/console_assets.c)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/* static/*)
    add_custom_command(OUTPUT ${assets}
        COMMAND npm run --silent build -- ${assets}
        DEPENDS ${sources} build.mjs package.json package-lock.json tsconfig.json
        WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
        COMMENT "Building the web console")
else()
    set(assets left_out.c)
endif()

add_library(coney_console STATIC EXCLUDE_FROM_ALL ${assets})
target_link_libraries(coney_console PRIVATE dependencies)
target_link_libraries(coney_admin PRIVATE coney_console)
