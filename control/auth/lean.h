// OpenSSL's own algorithms, without two costs that a TLS handshake has no use for.
#pragma once

#include <openssl/types.h>

// A library context for SSL_CTX_new_ex(). It is NULL, which means the usual one, wherever the
// system or the configuration has chosen providers other than the default.
OSSL_LIB_CTX *lean_library(void);
