auth_lib = static_library('auth', 'certificate.c', 'credentials.c', 'expiry.c', 'issuers.c',
                          'keyfile.c', 'openssl_text.c', 'primitives.c',
                          'signer.c', 'tls.c', 'token.c', 'verify.c',
                          dependencies: [config, libssl, libcrypto])
auth = declare_dependency(link_with: auth_lib, dependencies: [config, libssl, libcrypto])

pkcs11_helper = dependency('libpkcs11-helper-1', version: '>=1.28')
card_lib = static_library('card', 'card.c', dependencies: [auth, pkcs11_helper, threads])
card = declare_dependency(link_with: card_lib, dependencies: [auth, pkcs11_helper, threads])
