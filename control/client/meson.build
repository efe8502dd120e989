# What needs no I/O is a library, for the unit tests and fuzzers.
client_text_lib = static_library('client_text', 'notice.c', 'proxy.c', 'proxy_http.c',
                                 'proxy_socks.c', 'remotes.c', dependencies: [common, libcrypto])
client_text = declare_dependency(link_with: client_text_lib, dependencies: [common, libcrypto])

client_sources = files('ask.c', 'attempt.c', 'client.c', 'credentials.c', 'dial.c',
                       'frontend.c', 'names.c',
                       'p2p.c', 'pull.c', 'relay.c', 'saved.c', 'static_key.c', 'update.c')
client_deps = [client_text, management]

unit_tests += [['client_notice', client_text], ['client_proxy', client_text],
               ['client_remotes', client_text]]
fuzz_targets += [['client_notice', client_text], ['client_proxy', client_text]]
