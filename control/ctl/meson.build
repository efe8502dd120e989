ctl_sources = files('ctl.c', 'drain.c', 'main.c', 'orders.c', 'speed.c', 'status.c')
ctl_dependencies = [common, jansson]
ctl_sources += files('bind.c', 'hugepages.c', 'nic.c', 'nics.c', 'saved_nics.c')
ctl_dependencies += paths

ctl_sources += files('capture.c', 'doctor.c', 'metrics.c', 'metrics_page.c', 'pcapng.c', 'probe.c',
                     'sample.c', 'top.c')
ctl_dependencies += [dependency('libevent_extra'), dependency('libpcap')]
ctl_sources += files('check.c')
ctl_dependencies += auth

programs += {'name': 'penstockctl', 'sources': ctl_sources, 'dependencies': ctl_dependencies,
             'install_dir': get_option('sbindir')}
