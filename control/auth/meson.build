auth_lib = static_library('auth', 'base64.c', 'certificate.c', 'credentials.c', 'keyfile.c',
                          'primitives.c', 'show.c', 'tls.c', 'token.c', 'trust.c', 'verify.c',
                          dependencies: [config, libssl, libcrypto])
auth = declare_dependency(link_with: auth_lib, dependencies: [config, libssl, libcrypto])
