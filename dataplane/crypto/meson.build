dp_crypto_lib = static_library('dp_crypto', 'aead.c', 'cbc.c', 'crypto.c', 'engine.c',
                               'gcm_avx512.c', 'gcm_vaes.c', 'hkdf.c',
                               dependencies: [common, ipsec_mb, libcrypto])
dp_crypto = declare_dependency(link_with: dp_crypto_lib,
                               dependencies: [common, ipsec_mb, libcrypto])

unit_tests += [['aead', dp_crypto]]
