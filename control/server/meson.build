address_pool_lib = static_library('address_pool', 'pool.c', dependencies: control_core)
address_pool = declare_dependency(link_with: address_pool_lib, dependencies: control_core)

unit_tests += [['pool', address_pool]]
fuzz_targets += [['pool', address_pool]]

server_sources = files('addresses.c', 'instance.c', 'learning.c', 'listen.c', 'login.c',
                       'managed.c', 'names.c', 'passwords.c', 'port_share.c', 'pushes.c',
                       'record.c', 'record_format.c', 'reload.c', 'report.c', 'routes.c', 'scripts.c',
                       'server.c', 'settings.c', 'updates.c', 'visits.c')
