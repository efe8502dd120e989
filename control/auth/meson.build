auth_lib = static_library('auth', 'base64.c', 'certificate.c', 'credentials.c', 'issuers.c', 'keyfile.c',
                          'primitives.c', 'tls.c', 'token.c', 'verify.c',
                          dependencies: [config, libssl, libcrypto])
auth = declare_dependency(link_with: auth_lib, dependencies: [config, libssl, libcrypto])
