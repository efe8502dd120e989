requests_sources = files('dns_variables.c', 'farewell_variables.c', 'hook_calls.c',
                         'hook_request.c', 'plan.c', 'variables.c')
requests_needs = [config]
requests_lib = static_library('requests', requests_sources, dependencies: requests_needs)
requests = declare_dependency(link_with: requests_lib, dependencies: requests_needs)

unit_tests += [['hook_requests', requests]]
fuzz_targets += [['hook_request', requests]]
