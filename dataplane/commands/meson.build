dp_commands = declare_dependency(
  link_with: static_library('commands', 'devices.c', 'early_keys.c', 'events.c', 'grants.c',
                            'export.c', 'keys.c', 'learning.c',
                            'leases.c', 'peers.c', 'questions.c', 'streams.c',
                            dependencies: dp_forward),
  dependencies: dp_forward)

unit_tests += [['grants', declare_dependency(sources: dp_handoff_sources, dependencies: dp_forward)]]
