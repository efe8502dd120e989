hooks_lib = static_library('hooks', 'hooks.c', 'relay.c', 'request.c', 'variables.c',
                           dependencies: config)
hooks = declare_dependency(link_with: hooks_lib, dependencies: config)
