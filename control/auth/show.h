// The lists of --show-ciphers and its relatives.
#pragma once

#include <stdio.h>

void show_ciphers(FILE *out);
void show_digests(FILE *out);
void show_groups(FILE *out);
// Each list may be NULL for the default. Returns 0 or -EINVAL.
int show_tls(FILE *out, const char *tls_cipher, const char *tls_ciphersuites);
// "OpenSSL 3.0.22 25 Aug 2026", for --version.
const char *show_library(void);
