protocol_lib = static_library('protocol', 'bytes.c', 'crew.c', 'gate.c', 'handshake.c',
                              'keymethod.c', 'keys.c', 'negotiate.c', 'options.c', 'output.c',
                              'params.c', 'push.c', 'reliable.c', 'session.c', 'stream.c', 'wrap.c',
                              dependencies: [auth, threads])
protocol = declare_dependency(link_with: protocol_lib, dependencies: [auth, threads])
