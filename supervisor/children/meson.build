supervisor_sources += files('child.c', 'control.c', 'dataplane.c', 'dataplane_supply.c',
                            'metrics.c', 'peers.c', 'refill.c', 'relay.c', 'requests.c', 'store.c',
                            'watchdog.c')
