# What `make install` puts under a prefix, and what `make package` adds for Debian.
set(packaging ${PROJECT_SOURCE_DIR}/packaging)
set(generated ${PROJECT_BINARY_DIR}/generated)
set(completions share/bash-completion/completions)

add_custom_command(OUTPUT ${generated}/coneyctl.1 ${generated}/coneyctl
    COMMAND mkdir -p ${generated}
    COMMAND coneyctl generate man > ${generated}/coneyctl.1
    COMMAND coneyctl generate bash > ${generated}/coneyctl
    DEPENDS coneyctl)
add_custom_target(manuals ALL DEPENDS ${generated}/coneyctl.1)

install(FILES ${packaging}/man/coney.8 DESTINATION share/man/man8)
install(FILES ${packaging}/man/coney-bench.1 ${generated}/coneyctl.1 DESTINATION share/man/man1)
install(FILES ${packaging}/completion/coney ${generated}/coneyctl DESTINATION ${completions})
install(FILES ${packaging}/completion/coney DESTINATION ${completions} RENAME coney-bench)
install(DIRECTORY docs/ examples DESTINATION share/doc/coney USE_SOURCE_PERMISSIONS
        PATTERN __pycache__ EXCLUDE)
install(FILES ${packaging}/coney.conf DESTINATION share/doc/coney)
install(FILES LICENSE DESTINATION share/doc/coney RENAME copyright)

# coneyctl under RabbitMQ's names, off the PATH so that both brokers can be installed. The unit names
# the prefix, which is known only when installing.
install(CODE "set(packaging \"${packaging}\")" CODE [[
    set(root "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}")
    file(MAKE_DIRECTORY "${root}/lib/coney/bin")
    foreach(name rabbitmqctl rabbitmq-diagnostics rabbitmq-queues)
        file(CREATE_LINK ../../../bin/coneyctl "${root}/lib/coney/bin/${name}" SYMBOLIC)
    endforeach()
    configure_file("${packaging}/coney.service.in" "${root}/lib/systemd/system/coney.service" @ONLY)
]])

install(FILES ${packaging}/coney.conf DESTINATION /etc/coney COMPONENT system EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR DEB)
set(CPACK_SET_DESTDIR ON)
set(CPACK_INSTALL_PREFIX /usr)
set(CPACK_INSTALL_CMAKE_PROJECTS "${PROJECT_BINARY_DIR};coney;Unspecified;/" "${PROJECT_BINARY_DIR};coney;system;/")
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The Coney project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "message broker for AMQP 0-9-1 clients")
set(CPACK_PACKAGE_DESCRIPTION "Coney serves RabbitMQ's clients, queue types, management API and metrics.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_DEPENDS passwd)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
file(GLOB CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${packaging}/debian/*)
include(CPack)
