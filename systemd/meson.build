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

# What `penstockctl switch` links into OpenVPN's units.
switch_paths = {'sbindir': sbindir, 'libexec': libexec}
configure_file(input: 'switch/as-openvpn.in', output: 'as-openvpn', configuration: switch_paths,
               install_dir: libexec, install_mode: 'rwxr-xr-x')
configure_file(input: 'switch/00-penstock.conf.in', output: '00-penstock.conf',
               configuration: switch_paths, install_dir: drop_in_dir)
install_data('switch/00-penstock-capabilities.conf', 'switch/00-penstock-devices.conf',
             install_dir: drop_in_dir)
