unit_dir = get_option('systemd_unit_dir')
sbindir = get_option('prefix') / get_option('sbindir')
# What the server's unit and the client's have in common.
daemon_settings = import('fs').read('daemon.in').replace('@sbindir@', sbindir).strip()

foreach unit : ['penstock-server@.service', 'penstock-client@.service', 'penstock-bind.service']
  configure_file(input: unit + '.in', output: unit, install_dir: unit_dir,
                 configuration: {'sbindir': sbindir, 'common': daemon_settings})
endforeach

# Always wanted, so that `penstockctl bind --persist` has nothing to enable.
install_symlink('penstock-bind.service', pointing_to: '../penstock-bind.service',
                install_dir: unit_dir / 'sysinit.target.wants')
