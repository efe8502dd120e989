common_lib = static_library('common', 'address.c', 'cipher.c', 'counters.c', 'ipc.c', 'log.c',
                            include_directories: root, dependencies: libevent)
common = declare_dependency(link_with: common_lib, include_directories: root,
                            dependencies: libevent)
