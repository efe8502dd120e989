common_lib = static_library('common', 'address.c', 'cipher.c', 'counters.c', 'file_request.c',
                            'ipc.c', 'log.c', 'sandbox.c',
                            include_directories: root, dependencies: libevent)
common = declare_dependency(link_with: common_lib, include_directories: root,
                            dependencies: libevent)
