config = declare_dependency(dependencies: common)
config_tools = declare_dependency(dependencies: config)
