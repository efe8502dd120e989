protocol = declare_dependency(dependencies: [common, libssl, libcrypto, threads])
