dp_forward_sources = files(
  'connection.c', 'leased.c', 'rewrite.c', 'to_main.c',
  'receive/datagrams.c', 'receive/host_reads.c', 'receive/inbound.c', 'receive/ingress.c',
  'receive/streams.c',
  'route/bypass.c', 'route/learned.c', 'route/router.c', 'route/switch.c',
  'send/detour.c', 'send/egress.c', 'send/held.c', 'send/outbound.c', 'send/shaper.c',
  'send/shaper_queue.c',
  'share/convoy.c', 'share/pace.c')

dp_forward = declare_dependency(
  link_with: static_library('forward', dp_forward_sources, dp_flows_sources,
                            dp_headers_sources, dp_tables_sources,
                            dependencies: [dp_channel, dp_host, dp_link],
                            override_options: hot_path),
  dependencies: [dp_channel, dp_host, dp_link])

unit_tests += [['outer', dp_forward]]
unit_tests += [['detour', dp_forward]]
unit_tests += [['sharing', declare_dependency(
  sources: files('share/convoy.c', 'share/pace.c') + dp_board_sources,
  link_args: '-Wl,--wrap=channel_job_run', dependencies: [dp_channel, dpdk, threads])]]
unit_tests += [['leased', declare_dependency(
  sources: files('leased.c'), dependencies: [dp_channel, dpdk])]]
