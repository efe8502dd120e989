ctl_sources = files('ctl.c', 'main.c', 'orders.c', 'status.c')
ctl_dependencies = [common, jansson]
ctl_sources += files('bind.c', 'nic.c', 'nics.c')
ctl_dependencies += paths

programs += {'name': 'penstockctl', 'sources': ctl_sources, 'dependencies': ctl_dependencies,
             'install_dir': get_option('sbindir')}
