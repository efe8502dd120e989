# What is installed besides the programs.
docdir = get_option('datadir') / 'doc' / 'penstock'
install_data(meson.project_source_root() / 'README.md', install_dir: docdir)
install_subdir(meson.project_source_root() / 'docs', install_dir: docdir)
install_subdir(meson.project_source_root() / 'config' / 'examples', install_dir: docdir)

install_data('monitoring/alerts.yml', 'monitoring/dashboard.json',
             install_dir: get_option('datadir') / 'penstock' / 'monitoring')

install_data('sysusers.conf', rename: 'penstock.conf', install_dir: 'lib' / 'sysusers.d')

completions = get_option('datadir') / 'bash-completion' / 'completions'
install_data('completion.bash', rename: 'penstock', install_dir: completions)
foreach name : ['penstockctl', 'penstock-bench']
  install_symlink(name, pointing_to: 'penstock', install_dir: completions)
endforeach

datadir = get_option('prefix') / get_option('datadir') / 'penstock'
scdoc = find_program('scdoc')
foreach page : ['penstock.8', 'penstockctl.8', 'penstock-load.8', 'penstock-bench.1']
  source = configure_file(input: page + '.scd', output: page + '.scd',
                          configuration: {'DOCDIR': get_option('prefix') / docdir,
                                          'DATADIR': datadir, 'LIBEXEC': libexec})
  custom_target(input: source, output: page, command: scdoc, feed: true, capture: true,
                install: true, install_dir: get_option('mandir') / 'man' + page.split('.')[1])
endforeach
custom_target(output: 'penstock.conf.5', command: [directive_reference, '--man'], capture: true,
              install: true, install_dir: get_option('mandir') / 'man5')
