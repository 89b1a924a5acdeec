# What `make install` puts under a prefix, and what `make package` adds for Debian.
set(packaging ${PROJECT_SOURCE_DIR}/packaging)
set(generated ${PROJECT_BINARY_DIR}/generated)
set(completions share/bash-completion/completions)
set(CONEY_MAINTAINER "The Coney project <maintainers@coney.example>" CACHE STRING "Who answers for the package")

# The manual pages, the README and the changelogs, in the form that Debian's policy asks for.
file(GLOB pages ${packaging}/man/*)
add_custom_command(OUTPUT ${generated}/changelog.Debian.gz
    COMMAND ${packaging}/make-documents ${PROJECT_BINARY_DIR} ${PROJECT_VERSION} "${CONEY_MAINTAINER}"
    DEPENDS coneyctl coney-bench ${pages} ${packaging}/make-documents README.md CHANGELOG.md
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} VERBATIM)
add_custom_target(manuals ALL DEPENDS ${generated}/changelog.Debian.gz)

install(FILES ${generated}/coney.8.gz DESTINATION share/man/man8)
install(FILES ${generated}/coney-bench.1.gz ${generated}/coneyctl.1.gz DESTINATION share/man/man1)
install(FILES ${packaging}/completion/coney ${generated}/coneyctl DESTINATION ${completions})
install(FILES ${packaging}/completion/coney DESTINATION ${completions} RENAME coney-bench)
install(DIRECTORY docs/ examples ${packaging}/monitoring DESTINATION share/doc/coney USE_SOURCE_PERMISSIONS
    PATTERN node_modules EXCLUDE
        PATTERN __pycache__ EXCLUDE)
install(FILES ${generated}/README.md ${generated}/changelog.gz ${packaging}/coney.conf ${packaging}/copyright
        ${packaging}/compose.yaml ${packaging}/compose.conf ${packaging}/kubernetes.yaml DESTINATION share/doc/coney)

# The programs under RabbitMQ's names, off the PATH so that both brokers can be installed. The unit
# names the prefix, which is known only when installing.
install(CODE "set(packaging \"${packaging}\")" CODE [[
    set(root "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}")
    file(MAKE_DIRECTORY "${root}/lib/coney/bin")
    foreach(name rabbitmqctl rabbitmq-diagnostics rabbitmq-plugins rabbitmq-queues rabbitmq-streams
            rabbitmq-upgrade)
        file(CREATE_LINK ../../../bin/coneyctl "${root}/lib/coney/bin/${name}" SYMBOLIC)
    endforeach()
    file(CREATE_LINK ../../../bin/coney "${root}/lib/coney/bin/rabbitmq-server" SYMBOLIC)
    configure_file("${packaging}/coney.service.in" "${root}/lib/systemd/system/coney.service" @ONLY)
]])

install(FILES ${packaging}/coney.conf DESTINATION /etc/coney COMPONENT system EXCLUDE_FROM_ALL)
install(FILES ${generated}/changelog.Debian.gz DESTINATION share/doc/coney COMPONENT system EXCLUDE_FROM_ALL)
install(FILES ${packaging}/lintian-overrides DESTINATION share/lintian/overrides RENAME coney
        COMPONENT system EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR DEB)
set(CPACK_SET_DESTDIR ON)
set(CPACK_INSTALL_PREFIX /usr)
set(CPACK_INSTALL_CMAKE_PROJECTS "${PROJECT_BINARY_DIR};coney;Unspecified;/" "${PROJECT_BINARY_DIR};coney;system;/")
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "${CONEY_MAINTAINER}")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "message broker for AMQP 0-9-1 clients")
set(CPACK_PACKAGE_DESCRIPTION "Coney serves RabbitMQ's clients, queue types, management API and metrics,
alone or in a cluster. It confirms a persistent message once it is on disk.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_RELEASE 1)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
# The libraries here are loaded on first use, so dpkg-shlibdeps does not see them.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "passwd, libjose0, liblz4-1, libmicrohttpd12, libsnappy1v5, libzstd1")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
file(GLOB CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${packaging}/debian/*)
include(CPack)
