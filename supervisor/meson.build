subdir('inspect')
subdir('paths')
subdir('tools')

supervisor_sources = files('run.c', 'supervisor.c')
subdir('children')
subdir('device')
subdir('files')
subdir('network')
subdir('orders')
subdir('process')
subdir('scripts')
subdir('upgrade')
subdir('watch')
supervisor_needs = [requests, paths, jansson, state]
supervisor_lib = static_library('supervisor', supervisor_sources, dependencies: supervisor_needs)
supervisor = declare_dependency(link_with: supervisor_lib, dependencies: supervisor_needs)

programs += {'name': 'penstock', 'sources': files('main.c'),
             'dependencies': [supervisor, tools], 'install_dir': get_option('sbindir')}

unit_tests += [['hook_queue', supervisor], ['peer_records', supervisor],
               ['sandbox', [common, threads]], ['supervisor_checks', supervisor]]
unit_tests += [['visit_history', supervisor]]
unit_tests += [['state_codec', [supervisor, state_samples]],
               ['state_supervisor', [supervisor, state_samples]]]
fuzz_targets += [['supervisor', supervisor]]
