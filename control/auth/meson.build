auth = declare_dependency(dependencies: [common, libssl, libcrypto])
