# These call the rest of penstock-control, so they are compiled with it.
one_tunnel = files('checks.c', 'occ.c', 'peer.c', 'record.c', 'record_format.c', 'timers.c',
                   'tunnel.c')
tunnel_sources = one_tunnel + files('drops.c', 'recovery.c', 'settle.c', 'tunnels.c')

unit_tests += [['tunnel_deadline', declare_dependency(sources: one_tunnel,
                                                      dependencies: [requests, session_pair, state],
                                                      link_args: '-Wl,--wrap=clock_gettime')]]
unit_tests += [['tunnel_bounds', declare_dependency(sources: one_tunnel,
                                                    dependencies: [requests, session_pair, state])]]
