programs += {
  'name': 'penstock-load',
  'sources': files('load/clients.c', 'load/main.c', 'load/traffic.c', 'load/wire.c'),
  'dependencies': [config, protocol, auth, dp_channel, dp_host, dpdk],
}
