dp_handoff_sources = files('handoff.c', 'reclaim.c')
dp_board_sources = files('board.c')
dp_shared_sources = dp_handoff_sources + files('capture.c')
dp_tables_sources = dp_board_sources + files('routes.c', 'table.c')

unit_tests += [['handoff', declare_dependency(sources: files('handoff.c'),
                                              dependencies: [common, dpdk, threads])]]
