subdir('auth')
subdir('protocol')
subdir('hooks')
subdir('admin')
subdir('clients')
subdir('client')
subdir('paths')
subdir('supervisor')
subdir('ctl')

programs += {
  'name': 'penstock-control',
  'sources': files('control.c', 'files.c', 'keyring.c', 'log_limit.c', 'main.c', 'reload.c',
                   'requests.c', 'states.c', 'status_file.c', 'tunnel.c', 'tunnel_checks.c',
                   'tunnel_occ.c', 'tunnel_peer.c', 'tunnel_record.c', 'tunnel_timers.c',
                   'tunnels.c', 'udp.c') + server_sources + client_sources,
  'dependencies': [clients, config, device_request, hooks, management, protocol] + client_deps,
  'install_dir': libexec,
}
