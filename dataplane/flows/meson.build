dp_flow_table_sources = files('packet.c', 'table.c')
dp_flows_sources = dp_flow_table_sources + files('flows.c', 'inward.c', 'outward.c')

dp_flow_table = declare_dependency(sources: dp_flow_table_sources, dependencies: dp_host)
unit_tests += [['flow_table', dp_flow_table]]
fuzz_targets += [['flow_packet', dp_flow_table]]
