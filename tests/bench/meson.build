shared_module('pointer-port', 'pointer_port.c', name_prefix: '', include_directories: root,
              dependencies: dpdk.partial_dependency(compile_args: true, includes: true))

programs += {'name': 'cipher-alone', 'sources': files('cipher_alone.c', '../../load/wire.c'),
             'dependencies': [dp_crypto, dp_host, dpdk]}
