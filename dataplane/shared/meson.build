dp_shared_sources = files('capture.c', 'handoff.c', 'reclaim.c')
dp_tables_sources = files('board.c', 'routes.c', 'table.c')

unit_tests += [['handoff', declare_dependency(sources: files('handoff.c'),
                                              dependencies: [common, dpdk, threads])]]
