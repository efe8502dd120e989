status_lib = static_library('status', 'status.c', dependencies: common)
status = declare_dependency(link_with: status_lib, dependencies: common)

unit_tests += [['status', status]]
