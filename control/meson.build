subdir('auth')
subdir('protocol')
subdir('hooks')
subdir('admin')
subdir('clients')
subdir('client')
subdir('paths')
subdir('tools')
subdir('supervisor')
subdir('ctl')

tunnel_sources = files('tunnel.c', 'tunnel_checks.c', 'tunnel_occ.c', 'tunnel_peer.c',
                       'tunnel_record.c', 'tunnel_timers.c')
unit_tests += [['tunnel_deadline', declare_dependency(sources: tunnel_sources,
                                                      dependencies: [hooks, session_pair],
                                                      link_args: '-Wl,--wrap=clock_gettime')]]

programs += {
  'name': 'penstock-control',
  'sources': files('control.c', 'keyring.c', 'log_limit.c', 'main.c', 'reload.c', 'requests.c',
                   'states.c', 'status_file.c', 'tunnels.c', 'udp.c')
             + tunnel_sources + server_sources + client_sources,
  'dependencies': [clients, config, device_request, hooks, management, protocol] + client_deps,
  'install_dir': libexec,
}
