dp_host_lib = static_library('dp_host', 'backlog.c', 'checksum.c', 'host.c', 'merge.c',
                             'segment.c', dependencies: common)
dp_host = declare_dependency(link_with: dp_host_lib, dependencies: common)

unit_tests += [['backlog', dp_host], ['offload', [dp_host, dp_channel]]]
fuzz_targets += [['offload', dp_host]]
