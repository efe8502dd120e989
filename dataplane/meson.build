# An optimised build goes further on the code that each packet passes.
hot_path = get_option('optimization') == '2' ? ['optimization=3'] : []

subdir('crypto')
subdir('channel')
subdir('host')
subdir('link')
subdir('headers')
subdir('shared')
subdir('flows')
subdir('forward')
subdir('workers')
subdir('commands')

programs += {
  'name': 'penstock-dataplane',
  'sources': files('main.c') + dp_shared_sources + dp_workers_sources,
  'dependencies': [dp_commands, threads],
  'install_dir': libexec,
}
