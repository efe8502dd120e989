cli_sources = files('check.c', 'ctl.c', 'daemons.c', 'drain.c', 'main.c', 'orders.c', 'reload.c', 'speed.c',
                    'metrics/metrics.c', 'metrics/metrics_page.c', 'nics/bind.c',
                    'nics/hugepages.c', 'nics/nic.c', 'nics/nics.c', 'nics/no_iommu.c',
                    'nics/saved_nics.c',
                    'observe/capture.c', 'observe/doctor.c', 'observe/pcapng.c', 'observe/probe.c',
                    'observe/list.c', 'observe/listing.c', 'observe/sample.c',
                    'observe/status.c', 'observe/top.c',
                    'observe/outlook.c', 'observe/why.c',
                    'switch/drop_ins.c', 'switch/switch.c', 'switch/unit.c')

drop_in_dir = get_option('prefix') / get_option('datadir') / 'penstock' / 'drop-ins'
drop_ins = declare_dependency(compile_args: '-DPENSTOCK_DROP_INS="@0@"'.format(drop_in_dir))
cli_sources += files('forecast/devices.c', 'forecast/holder.c', 'forecast/host.c',
                     'forecast/plugins.c', 'forecast/scripts.c', 'forecast/sockets.c',
                     'forecast/tls.c')

programs += {
  'name': 'penstockctl',
  'sources': cli_sources,
  'dependencies': [auth, kernel, jansson, dependency('libevent_extra'), dependency('libpcap'),
                   drop_ins],
  'install_dir': get_option('sbindir'),
}
