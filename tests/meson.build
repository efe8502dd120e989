cmocka = dependency('cmocka', required: false)
if cmocka.found()
  foreach unit : unit_tests
    test(unit[0], executable('unit-' + unit[0], 'unit' / unit[0] + '.c',
                             dependencies: [cmocka, unit[1]], build_by_default: false),
         protocol: 'tap', env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'}, timeout: 120)
  endforeach
endif

if get_option('fuzz')
  foreach target : fuzz_targets
    executable('fuzz-' + target[0], 'fuzz' / target[0] + '.c', dependencies: target[1],
               link_args: '-fsanitize=fuzzer')
  endforeach
endif

programs += {'name': 'ask-inspector', 'sources': files('programs/ask_inspector.c'),
             'dependencies': paths}

subdir('bench')
