kernel_sources = files('conntrack.c', 'driver.c', 'gateway.c', 'link.c', 'neighbour.c', 'netlink.c',
                       'news.c', 'route.c', 'rule.c', 'tuntap.c')
kernel_needs = [common, libmnl]
kernel_lib = static_library('kernel', kernel_sources, dependencies: kernel_needs)
kernel = declare_dependency(link_with: kernel_lib, dependencies: kernel_needs)

unit_tests += [['xdp_remedies', kernel]]
