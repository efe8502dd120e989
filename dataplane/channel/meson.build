dp_channel_lib = static_library('dp_channel', 'compress.c', 'epoch.c', 'fragment.c', 'key.c',
                                'mss.c', 'open.c', 'replay.c', 'seal.c', 'speed.c',
                                dependencies: [dp_crypto, lz4, lzo])
dp_channel = declare_dependency(link_with: dp_channel_lib, dependencies: [dp_crypto, lz4, lzo])

unit_tests += [['channel', dp_channel], ['framing', dp_channel], ['replay_window', dp_channel]]
fuzz_targets += [['data_packet', dp_channel], ['framing', dp_channel]]
