dp_channel_lib = static_library('dp_channel', 'compress.c', 'epoch.c', 'fragment.c', 'job.c',
                                'key.c', 'mss.c', 'open.c', 'replay.c', 'seal.c', 'speed.c',
                                dependencies: [dp_crypto, lz4, lzo], override_options: hot_path)
dp_channel = declare_dependency(link_with: dp_channel_lib, dependencies: [dp_crypto, lz4, lzo])

unit_tests += [['channel', dp_channel], ['framing', dp_channel], ['replay_window', dp_channel]]
fuzz_targets += [['data_packet', dp_channel], ['framing', dp_channel]]
