supervisor_sources += files('default_route.c', 'device.c', 'device_script.c', 'dns.c',
                            'route_claims.c', 'route_change.c', 'routes.c', 'tun.c')
