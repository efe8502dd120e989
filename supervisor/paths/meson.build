paths_sources = files('bypass.c', 'bypass_rules.c', 'gates.c', 'hints.c', 'links.c', 'merging.c',
                      'mirror.c', 'neighbours.c', 'offload.c', 'outer.c', 'path.c', 'paths.c',
                      'peers.c', 'ports.c', 'probe.c', 'routes.c', 'stack.c', 'verdict.c',
                      'watch.c',
                      'dpdk/gateway.c', 'dpdk/health.c', 'dpdk/slot.c', 'dpdk/uses.c')
paths_needs = [inspect, xdp]
paths_lib = static_library('paths', paths_sources, dependencies: paths_needs)
paths = declare_dependency(link_with: paths_lib, dependencies: paths_needs)

unit_tests += [['bypass_rules', paths]]
