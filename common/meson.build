common_needs = [libevent, dependency('libcap'), dependency('libseccomp', version: '>=2.5'),
                dependency('nettle')]
common_sources = files('address.c', 'base64.c', 'cipher.c', 'log.c', 'messages/counters.c',
                       'messages/file_request.c', 'messages/ipc.c', 'messages/ipc_parts.c',
                       'messages/reasons.c',
                       'process/capabilities.c', 'process/descriptors.c', 'process/program.c',
                       'process/sandbox.c', 'process/sandbox_filter.c',
                       'process/sandbox_stand_in.c', 'process/task_limit.c')
common_lib = static_library('common', common_sources, include_directories: root,
                            dependencies: common_needs)
common = declare_dependency(link_with: common_lib, include_directories: root,
                            dependencies: common_needs)

unit_tests += [['address', common], ['base64', [common, libcrypto]], ['ipc', common]]
