paths_lib = static_library('paths', 'netlink.c', dependencies: [common, libmnl])
paths = declare_dependency(link_with: paths_lib, dependencies: [common, libmnl])
