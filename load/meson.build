programs += {
  'name': 'penstock-load',
  'sources': files('clients.c', 'echo.c', 'main.c', 'traffic.c', 'wire.c'),
  'dependencies': [config, protocol, auth, dp_channel, dp_host, dpdk],
  'install_dir': get_option('sbindir'),
}

install_subdir('pktgen', install_dir: get_option('datadir') / 'penstock')
